"""Writes a sample of today's format: `python -m tests.formats.samples`. Never write an older one again."""

import json
import shutil
import tempfile
from pathlib import Path

import mtl_jax
from mtl_jax.runs.export import export
from mtl_jax.runs.folder import FORMAT_VERSION
from mtl_jax.study import compare
from tests.tiny import tiny_config

HERE = Path(__file__).parent
INPUTS = {
    "books": ["the old novel is not very good"],
    "kitchen": ["this pan was lovely"],
    "similarity": [["the lid is dull", "the oven was great"]],
    "brands": ["the kettle from Blue Heron is fine"],
}


def write_sample(folder):
    """Between them the two runs have every kind of parameter, head and side state."""
    for method in ("ABCDE", "htan-spd"):
        config = tiny_config(method, INPUTS, train__schedule="all", train__max_steps=4)
        mtl_jax.train(config, folder / method, devices=1)
    export(folder / "htan-spd", folder / "export")
    compare(tiny_config(), folder / "study", seeds=1, devices=1, gradients=False)
    answers = {}
    for name in ("ABCDE", "htan-spd", "export", "study/single-stack-seed0"):
        model = mtl_jax.load(folder / name)
        inputs = INPUTS | {"parse": INPUTS["brands"]}
        answers[name] = {
            task: {"inputs": own, "outputs": model.predict(task, own)}
            for task, own in inputs.items()
            if task in model.tasks
        }
    (folder / "answers.json").write_text(json.dumps(answers))
    # Reports are made anew, and StableHLO names the source files that it was traced from.
    shutil.rmtree(folder / "study" / "tables")
    for path in [folder / "study" / "report.html", *folder.glob("export/*.jaxexport")]:
        path.unlink()
    for path in folder.rglob("commit_success.txt"):  # Orbax notes the folder's path here, and never reads it.
        path.write_text("")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch))
        shutil.make_archive(
            str(HERE / f"version{FORMAT_VERSION}"), "xztar", scratch, owner="root", group="root"
        )
