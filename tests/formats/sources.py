"""The runs that `--from` is tested on. `version1_sources.tar.xz` is this file's work under format 1.

To write it again, run this file with the code of that release first on PYTHONPATH.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import mtl_jax
from tests.tiny import tiny_config

INPUTS = {
    "books": ["the old novel is not very good", "this plot was lovely", "an unheard word"],
    "stars": ["the lid is dull", "the oven was great"],
}


def write_sample(folder, encoder):
    answers = {}
    for name in ("hard", "shared-private", "htan-spd", "pretrained"):
        on_encoder = {"model.pretrained": str(encoder), "model.embedding_size": None}
        config = (
            tiny_config("hard", INPUTS, **on_encoder) if name == "pretrained" else tiny_config(name, INPUTS)
        )
        mtl_jax.train(config, folder / name, devices=1)
        model = mtl_jax.load(folder / name)
        answers[name] = {
            task: {"inputs": own, "outputs": model.predict(task, own)} for task, own in INPUTS.items()
        }
    (folder / "answers.json").write_text(json.dumps(answers))
    settings = folder / "pretrained" / "config.json"
    settings.write_text(settings.read_text().replace(str(encoder), "tiny/encoder"))
    for path in folder.rglob("commit_success.txt"):  # Orbax notes the folder's path here, and never reads it.
        path.write_text("")


if __name__ == "__main__":  # Its argument is the folder of `write_word_bert`.
    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch), Path(sys.argv[1]))
        archive = Path(__file__).with_name("version1_sources")
        shutil.make_archive(str(archive), "xztar", scratch, owner="root", group="root")
