"""Writes runs of today's format that stopped half-way: `python -m tests.formats.unfinished`.

`answers.json` holds what each predicts as it stands, and what it predicted and logged once it had been
resumed to its end. None has dropout, so a later release must arrive at the same place.
"""

import json
import shutil
import tempfile
from pathlib import Path

import mtl_jax
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.runs.export import export
from mtl_jax.runs.files import FORMAT_VERSION
from tests.formats.samples import HERE, INPUTS, pack
from tests.runs.helpers import interrupt, lines
from tests.tiny import tiny_config, write_tiny_bert

MODULE = str(HERE / "mechanisms.py")
STOP = 5


def write_topics(path):
    """Three classes, so that its head is wider than those of the other tasks."""
    examples = load_synthetic("stars").splits["train"]
    rows = zip(examples.texts, examples.labels, strict=True)
    path.write_text("text\tlabel\n" + "".join(f"{text}\t{'abc'[int(y) % 3]}\n" for text, y in rows))
    return path


def configs(encoder, topics):
    def config(method, tasks, **more):
        settings = {"train__max_steps": 8, "train__eval_every": 4, "train__log_every": 1}
        if "topics" in tasks:
            settings |= {"tasks__topics__dataset": None, "tasks__topics__path": topics}
        return tiny_config(method, tasks, model__dropout=0, **settings | more)

    return {
        "mechanism": config("MSX", ("books", "topics", "agreement"), modules=[MODULE]),
        "mechanism-on-c": config("CS", ("books", "stars"), modules=[MODULE]),
        "pretrained": config(
            "htan-gauss", ("books", "brands"), model__pretrained=encoder, train__layer_decay=0.5
        ),
        "jmt": config(
            "AE",
            ("books", "topics"),
            train__schedule="jmt",
            train__batch_size=200,
            auxiliary__tasks="pos",
            auxiliary__delta=100,
            adversarial__form="reversal",
        ),
        "taan": config("taan", ("books", "topics"), train__balancer="uncertainty", train__perturbation=0.2),
    }


def answers(run):
    model, inputs = mtl_jax.load(run, [MODULE]), INPUTS | {"topics": INPUTS["books"]}
    inputs["agreement"] = INPUTS["similarity"]
    return {
        task: {"inputs": own, "outputs": model.predict(task, own)}
        for task, own in inputs.items()
        if task in model.tasks
    }


def write_sample(folder, scratch):
    found = {}
    encoder, topics = write_tiny_bert(scratch / "tiny_bert"), write_topics(folder / "topics.tsv")
    for name, config in configs(str(encoder), str(topics)).items():
        interrupt(config, folder / name, STOP, devices=1)
        resumed = shutil.copytree(folder / name, scratch / name)
        mtl_jax.train(config, resumed, devices=1)
        found[name] = {"stopped": answers(folder / name), "resumed": answers(resumed), "log": lines(resumed)}
    export(folder / "mechanism", folder / "mechanism-export", [MODULE])
    (folder / "answers.json").write_text(json.dumps(found))
    for path in folder.glob("*/config.json"):
        for place in (HERE, scratch, folder):
            path.write_text(path.read_text().replace(f"{place}/", ""))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as sample, tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(sample), Path(scratch))
        pack(Path(sample), f"version{FORMAT_VERSION}_unfinished")
