"""A small folder for inference: the best parameters, and each task's function as StableHLO."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax import runtime
from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.models.blueprint import Blueprint
from mtl_jax.models.parts import Params
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.model import open_blueprint, params_loader
from mtl_jax.runs.storage import Store
from mtl_jax.runs.weights import flat_weights, nested_weights, weights_file, write_weights
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

FUNCTIONS = "functions.json"
PLATFORMS = ("cpu", "cuda", "tpu")
_OWN_FILE = re.compile(r"functions\.json|weights_\d+\.safetensors|task_\d+\.jaxexport")


def export(
    run: str | os.PathLike[str] | Store, out: str | os.PathLike[str] | Store, modules: Sequence[str] = ()
) -> dict[str, Any]:
    """Writes `run`'s best checkpoint to `out`, replacing any export there. Returns its `functions.json`."""
    runtime.configure()
    source, target = Folder(run), Folder(out)
    blueprint = open_blueprint(source, modules)
    if source.holds() != "run":
        raise UserError(f"{source.store} is an export already. Copy it, or name the run that it came from.")
    target.refuse_unless_free_for("export", "--out")
    load_params, entries = params_loader(source, blueprint), {}
    for member in range(len(blueprint.members)):
        params = load_params(member)
        if member == 0:  # Only now, so that a run with no checkpoint leaves an earlier export alone.
            for name in filter(_OWN_FILE.fullmatch, target.store.names()):
                target.store.delete(name)
            target.write(blueprint, source.fingerprints(), "export")
        write_weights(target.store, member, params)
        for number, task in enumerate(blueprint.tasks.values()):
            if blueprint.member_of(task.name) == member:
                function, file = task_function(blueprint, task, params), f"task_{number}.jaxexport"
                target.store.write(file, bytes(function.serialize()))
                entries[task.name] = {"function": file, "weights": weights_file(member)}
                entries[task.name] |= _describe(blueprint, task, function)
    manifest = {
        "platforms": list(PLATFORMS),
        "max_length": blueprint.config.data.max_length,
        **blueprint.preprocessor.frame._asdict(),
        "tasks": {name: entries[name] for name in blueprint.tasks},
    }
    target.store.write_json(FUNCTIONS, manifest)  # Last: it marks the export as complete.
    return manifest


def task_function(blueprint: Blueprint, task: Task, params: Params) -> jax.export.Exported:
    """`function(weights, inputs)`. The weights are an argument, so that tasks share one copy of them."""
    layout, network = blueprint.members[blueprint.member_of(task.name)]
    group, place = layout.locate(task.name)
    sentences = 2 if task.pair and not blueprint.preprocessor.joined else 1

    def predict(weights: dict[str, jax.Array], inputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        rows, _, length = inputs["tokens"].shape
        fields = {name: array[None] for name, array in inputs.items()}
        batch = Batch(task=jnp.array([place]), share=jnp.ones((1, rows)), **fields)
        outputs = network.predict(_tables_for(nested_weights(weights), length), group, batch)
        outputs = {name: array[0] for name, array in outputs.items()}
        if task.kind == "regression":
            return {"score": outputs["score"] * task.std + task.mean}
        return (
            outputs if task.word_level else {"probabilities": outputs["probabilities"][:, : len(task.labels)]}
        )

    def trace(rows: Any, length: Any) -> jax.export.Exported:
        kinds = {"tokens": np.int32, "marks": np.int32, "mask": bool}
        inputs = {name: jax.ShapeDtypeStruct((rows, sentences, length), kind) for name, kind in kinds.items()}
        if task.kind == "parsing":
            inputs["starts"] = jax.ShapeDtypeStruct((rows, length), bool)
        return jax.export.export(jax.jit(predict), platforms=PLATFORMS)(flat_weights(params), inputs)

    limit = blueprint.preprocessor.limit
    rows, length = jax.export.symbolic_shape("rows, length", constraints=[f"length <= {limit}"] * bool(limit))
    try:
        return trace(rows, length)
    except (jax.errors.InconclusiveDimensionOperation, TypeError, IndexError):
        if not blueprint.config.modules:
            raise
        fixed = blueprint.preprocessor.longest_row(task.pair)
        logger.warning(
            f"Your modules need a known length, so {task.name}'s function takes exactly {fixed} tokens."
        )
        return trace(rows, fixed)


def _tables_for(params: Params, length: Any) -> Params:
    """α and β with one row per position. The network would have to know the length to extend them."""
    return params | {
        name: params[name][:, jnp.minimum(jnp.arange(length), params[name].shape[1] - 1)]
        for name in params.keys() & {"alpha", "beta"}
    }


def _describe(blueprint: Blueprint, task: Task, function: jax.export.Exported) -> dict[str, Any]:
    def shapes(arrays: dict[str, Any]) -> dict[str, Any]:
        return {
            name: {
                "dtype": array.dtype.name,
                "shape": [str(size) if jax.export.is_symbolic_dim(size) else size for size in array.shape],
            }
            for name, array in arrays.items()
        }

    (_, inputs), _ = jax.tree.unflatten(function.in_tree, function.in_avals)
    return {
        "kind": task.kind,
        "pair": task.pair,
        "labels": list(task.labels),
        "length_limit": blueprint.preprocessor.limit,
        "inputs": shapes(inputs),
        "outputs": shapes(jax.tree.unflatten(function.out_tree, function.out_avals)),
    }
