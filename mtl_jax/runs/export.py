"""A small folder for inference: the best parameters, and each task's function as StableHLO."""

import contextlib
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.data.batches.padding import Batch, Window
from mtl_jax.data.tokens.words import WORD_PATTERN
from mtl_jax.errors import RunError, UserError
from mtl_jax.inference.model import FUNCTIONS, best_variables, open_blueprint
from mtl_jax.kinds import kind_of
from mtl_jax.models.windows import end_to_end
from mtl_jax.runs.blueprint import Blueprint
from mtl_jax.runs.folder import CONFIG, RESULTS, Folder
from mtl_jax.runs.storage import Store
from mtl_jax.runs.weights import flat_weights, nested_weights, weights_file, write_weights
from mtl_jax.system.atomic import PARTIAL
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

DRAFT = f"export{PARTIAL}"  # The folder in which an export is made, inside the one that it is for.
PLATFORMS = ("cpu", "cuda", "tpu")
_PART = "model_"
_OWN_FILE = re.compile(rf"weights_\d+\.safetensors|task_\d+\.jaxexport|{_PART}\d+")


def export(
    run: str | os.PathLike[str] | Store, out: str | os.PathLike[str] | Store, modules: Sequence[str] = ()
) -> dict[str, Any]:
    """Writes `run`'s best checkpoint to `out`, and returns its `functions.json`.

    An export that is there stays as it is until the whole of the new one has been written. A second
    export to the same folder is refused while this one is under way.
    """
    source, target = Folder(run).whole(), Folder(out)
    parts = source.parts()
    folders = {part: Folder(source.store / part) for part in parts.values()} or {"": source}
    blueprints = {part: open_blueprint(folder, modules) for part, folder in folders.items()}
    if source.holds() != "run":
        raise UserError(f"{source.store} is an export already. Copy it, or name the run that it came from.")
    target.refuse_unless_free_for("export", "--out")  # Before a lock file is left among a user's files.
    with target.store.lock():
        target.refuse_unless_free_for("export", "--out")
        target.store.delete(DRAFT)
        draft = Folder(target.store / DRAFT)
        try:
            if parts:
                manifest = _write_parts(source, blueprints, draft)
            else:
                manifest = _write(source, blueprints[""], draft)
        except BaseException:
            with contextlib.suppress(UserError, RunError):
                target.store.delete(DRAFT)
            raise
        _put_in_place(draft.store, target.store)
    return manifest


def _write(source: Folder, blueprint: Blueprint, target: Folder) -> dict[str, Any]:
    finished, entries = source.store.exists(RESULTS), dict[str, Any]()
    for member in blueprint.served:
        variables = blueprint.members[member].model.for_inference(best_variables(source, blueprint, member))
        write_weights(target.store, member, variables)
        for number, task in enumerate(blueprint.tasks.values()):
            if blueprint.member_of(task.name) == member:
                function, file = task_function(blueprint, task, variables), f"task_{number}.jaxexport"
                target.store.write(file, bytes(function.serialize()))
                entries[task.name] = {"function": file, "weights": weights_file(member)}
                entries[task.name] |= _describe(blueprint, task, function)
    preprocessor = blueprint.preprocessor
    manifest = {
        "jax_version": jax.__version__,
        "platforms": list(PLATFORMS),
        "max_length": preprocessor.max_length,
        **preprocessor.frame._asdict(),
        "prompt": preprocessor.prompt,
        "prompt_tokens": len(preprocessor.prompt_ids),
        "long_texts": preprocessor.long_texts,
        "keeps_tail": preprocessor.keeps_tail,
        "word_pattern": WORD_PATTERN,
        "unknown": preprocessor.tokenizer.unknown,
        "finished": finished,
        "tasks": {name: entries[name] for name in blueprint.tasks},
    }
    target.write(blueprint, source.fingerprints(), "export")
    target.store.write_json(FUNCTIONS, manifest)
    return manifest


def _write_parts(source: Folder, blueprints: dict[str, Blueprint], target: Folder) -> dict[str, Any]:
    """Each model of `auto` is a whole export in a subfolder, since each has its own tokenizer."""
    places = {part: f"{_PART}{number}" for number, part in enumerate(blueprints)}
    for part, blueprint in blueprints.items():
        _write(Folder(source.store / part), blueprint, Folder(target.store / places[part]))
    parts = {task: places[part] for task, part in source.parts().items()}
    tasks = {task: {"export": place} for task, place in parts.items()}
    manifest = {
        "jax_version": jax.__version__,
        "platforms": list(PLATFORMS),
        "finished": True,
        "tasks": tasks,
    }
    target.write_config(source.config(), "export")
    target.write_parts(source.tasks(), parts, source.fingerprints())
    target.store.write_json(FUNCTIONS, manifest)
    return manifest


def _put_in_place(draft: Store, target: Store) -> None:
    """On a disk this takes no space. Meanwhile `FUNCTIONS` is missing, so that no mixture can be loaded."""
    # The config marks a folder as ours, and the manifest marks it as complete.
    names = sorted(draft.names(), key=lambda name: (name != CONFIG, name == FUNCTIONS))
    target.delete(FUNCTIONS)
    try:
        for name in filter(_OWN_FILE.fullmatch, target.names()):
            target.delete(name)
        for name in names:
            (target.move if name.startswith(_PART) else target.replace)(f"{DRAFT}/{name}", name)
    except UserError as error:
        cause = getattr(error, "cause", "There is no space left.")
        raise RunError(f"{cause} The export in {target} is incomplete. Export the run again.") from None
    target.delete(DRAFT)


def task_function(blueprint: Blueprint, task: Task, variables: dict[str, Any]) -> jax.export.Exported:
    """`function(weights, inputs)`. The weights are an argument, so that tasks share one copy of them."""
    member, kind = blueprint.members[blueprint.member_of(task.name)], kind_of(task)
    sentences = _sentences(blueprint, task)
    pools_windows = blueprint.preprocessor.long_texts == "windows" and not kind.word_level

    def predict(weights: dict[str, jax.Array], inputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        fields: dict[str, Any] = dict(inputs)
        rows, sequences, length = inputs["tokens"].shape
        for name in ("tokens", "marks", "mask"):
            array = end_to_end(inputs[name].reshape(rows, sequences // sentences, sentences, length))
            fields[name] = array[:, 0] if sentences == 1 else array
        if pools_windows:
            fields["window"] = Window(length)
        if kind.word_level:
            fields.setdefault("starts", fields["mask"])
        batch = Batch(jnp.array(member.layout.places[task.name]), example_weights=jnp.ones(rows), **fields)
        outputs: Any = member.model.apply(nested_weights(weights), batch, task.name, method="predict")
        return kind.in_units(task, outputs)

    def trace(rows: Any, length: Any) -> jax.export.Exported:
        types = {"tokens": np.int32, "marks": np.int32, "mask": bool}
        shape = (rows, windows * sentences if pools_windows else sentences, length)
        inputs = {name: jax.ShapeDtypeStruct(shape, dtype) for name, dtype in types.items()}
        if kind.reads_starts or kind.needs_whole_sentence:
            inputs["starts"] = jax.ShapeDtypeStruct((rows, length), bool)
        return jax.export.export(jax.jit(predict), platforms=PLATFORMS)(flat_weights(variables), inputs)

    limit = blueprint.preprocessor.limit
    constraints = [f"length <= {limit}"] if limit else []
    rows, windows, length = jax.export.symbolic_shape("rows, windows, length", constraints=constraints)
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


def _sentences(blueprint: Blueprint, task: Task) -> int:
    """Returns the number of sequences in a window: two for a pair whose texts are read apart."""
    return 2 if task.pair and not blueprint.preprocessor.joined else 1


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
        "sentences": _sentences(blueprint, task),
        "as_words": task.as_words,
        "labels": list(task.labels),
        "length_limit": blueprint.preprocessor.limit,
        "inputs": shapes(inputs),
        "outputs": shapes(jax.tree.unflatten(function.out_tree, function.out_avals)),
    }
