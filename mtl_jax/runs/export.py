"""A small folder for inference: the best parameters, and each task's function as StableHLO."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.runs.blueprint import Blueprint
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.model import open_blueprint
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
    source, target = Folder(run), Folder(out)
    blueprint = open_blueprint(source, modules)
    if source.holds() != "run":
        raise UserError(f"{source.store} is an export already. Copy it, or name the run that it came from.")
    target.refuse_unless_free_for("export", "--out")
    entries = {}
    for member in blueprint.served:
        variables = blueprint.members[member].model.for_inference(source.variables(blueprint, member))
        if not entries:  # Only now, so that a run with no checkpoint leaves an earlier export alone.
            for name in filter(_OWN_FILE.fullmatch, target.store.names()):
                target.store.delete(name)
            target.write(blueprint, source.fingerprints(), "export")
        write_weights(target.store, member, variables)
        for number, task in enumerate(blueprint.tasks.values()):
            if blueprint.member_of(task.name) == member:
                function, file = task_function(blueprint, task, variables), f"task_{number}.jaxexport"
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


def task_function(blueprint: Blueprint, task: Task, variables: dict[str, Any]) -> jax.export.Exported:
    """`function(weights, inputs)`. The weights are an argument, so that tasks share one copy of them."""
    member, kind = blueprint.members[blueprint.member_of(task.name)], kind_of(task)
    sentences = 2 if task.pair and not blueprint.preprocessor.joined else 1

    def predict(weights: dict[str, jax.Array], inputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        fields = {
            name: own[:, 0] if own.ndim == 3 and sentences == 1 else own for name, own in inputs.items()
        }
        if kind.word_level:
            fields.setdefault("starts", fields["mask"])
        weights_of_rows = jnp.ones(inputs["tokens"].shape[0])
        batch = Batch(member.layout.places[task.name], example_weights=weights_of_rows, **fields)
        outputs: Any = member.model.apply(nested_weights(weights), batch, task.name, method="predict")
        return kind.in_units(task, outputs)

    def trace(rows: Any, length: Any) -> jax.export.Exported:
        types = {"tokens": np.int32, "marks": np.int32, "mask": bool}
        inputs = {name: jax.ShapeDtypeStruct((rows, sentences, length), own) for name, own in types.items()}
        if kind.reads_starts or kind.needs_whole_sentence:
            inputs["starts"] = jax.ShapeDtypeStruct((rows, length), bool)
        return jax.export.export(jax.jit(predict), platforms=PLATFORMS)(flat_weights(variables), inputs)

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
