"""Writes the files of an ONNX export: the graph, the tokenizers, the manifest and `predictor.py`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from mtl_jax import __version__
from mtl_jax.errors import UserError
from mtl_jax.inference.model import Model
from mtl_jax.inference.portable import ONNX_FORMAT
from mtl_jax.inference.predictor import Predictor
from mtl_jax.kinds.built_in import BUILT_IN
from mtl_jax.runs.files import GRAPH, MODEL, TOKENIZER
from mtl_jax.shipping.bundling import predictor_source
from mtl_jax.shipping.onnx_graph import Network, build_graph
from mtl_jax.tasks import Task


def write_onnx(model: Model, folder: Path, int8: bool) -> None:
    """Writes the export into an empty folder. Refuses a model that it cannot hold."""
    served: dict[Predictor, list[Task]] = {}
    for name, task in model.tasks.items():
        if task.kind not in BUILT_IN:
            raise UserError(
                f"Task {name} has your own kind {task.kind}, which ONNX cannot decode. Use --format jax."
            )
        for member in model.predictors[name].members(name):
            served.setdefault(member, []).append(member.tasks[name])
    graph, outputs = build_graph([Network.of(*item) for item in served.items()], int8)
    (folder / GRAPH).write_bytes(graph.SerializeToString())
    tokenizers: dict[str, str] = {}  # File names by content.
    networks = []
    for (predictor, tasks), entries in zip(served.items(), outputs, strict=True):
        preprocessor = predictor.spec.preprocessor
        file = tokenizers.setdefault(
            preprocessor.tokenizer.json, f"tokenizer_{len(tokenizers)}.json" if tokenizers else TOKENIZER
        )
        settings = {
            field.name: getattr(preprocessor, field.name) for field in dataclasses.fields(preprocessor)[1:]
        }
        networks.append(
            {
                "tokenizer": file,
                "preprocessor": settings,
                "tasks": list(map(_described, tasks)),
                "outputs": entries,
            }
        )
    for content, file in tokenizers.items():
        (folder / file).write_text(content, encoding="utf-8")
    numbers = {predictor: number for number, predictor in enumerate(served)}
    manifest = {
        "onnx_format": ONNX_FORMAT,
        "mtl_jax": __version__,
        "int8": int8,
        "tasks": list(map(_described, model.tasks.values())),
        "answered_by": {
            name: [numbers[member] for member in model.predictors[name].members(name)] for name in model.tasks
        },
        "networks": networks,
    }
    (folder / MODEL).write_text(json.dumps(manifest, indent=2))
    (folder / "predictor.py").write_text(predictor_source(), encoding="utf-8")


def _described(task: Task) -> dict[str, Any]:
    """Returns a task's fields, without the descriptions, which are the user's own texts."""
    return dataclasses.asdict(dataclasses.replace(task, descriptions=()))
