import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

ASK = """
import importlib.util, json, sys
assert importlib.util.find_spec("jax") is None
sys.path.insert(0, sys.argv[1])
import predictor
model = predictor.load(sys.argv[1])
print(json.dumps([model.predict_all(**question) for question in json.load(sys.stdin)]))
"""


@pytest.fixture(scope="session")
def without_us(tmp_path_factory):
    """Asks an export's `predictor.py`, in a Python that has only the four libraries that it names."""
    libraries = tmp_path_factory.mktemp("libraries")
    for name in ("numpy", "onnxruntime", "regex", "tokenizers"):
        pytest.importorskip(name)
        folder = Path(importlib.util.find_spec(name).origin).parent
        for part in (folder, *folder.parent.glob(f"{name}.libs")):
            (libraries / part.name).symlink_to(part)

    def ask(export, questions):
        command = [sys.executable, "-SBPc", ASK, export]
        done = subprocess.run(
            command,
            input=json.dumps(questions),
            env={"PYTHONPATH": str(libraries)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask
