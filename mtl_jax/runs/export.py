"""A small folder for inference: the best parameters, and each task's function as StableHLO."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.data.batches.padding import Batch, Window
from mtl_jax.data.tokens.words import WORD_PATTERN
from mtl_jax.errors import RunError, UserError
from mtl_jax.kinds import kind_of
from mtl_jax.models.windows import end_to_end
from mtl_jax.runs.files import CARD, CONFIG, FUNCTIONS, MEMBERS, PREDICTIONS, RESULTS, SEEN
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.data import copy_seen_texts
from mtl_jax.runs.spec import ModelSpec
from mtl_jax.runs.storage import Store
from mtl_jax.runs.weights import flat_weights, nested_weights, of_tasks, weights_file, write_weights
from mtl_jax.system.atomic import PARTIAL
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

DRAFT = f"export{PARTIAL}"  # The folder in which an export is made, inside the one that it is for.
PLATFORMS = ("cpu", "cuda", "tpu")
_PART = "model_"
_EXPORTED_FILE = re.compile(
    rf"weights_\d+\.safetensors|task_\d+\.jaxexport|{_PART}\d+|{SEEN}|{PREDICTIONS}|{CARD}"
)


def export(
    run: str | os.PathLike[str] | Store | Folder,
    out: str | os.PathLike[str] | Store,
    modules: Sequence[str] = (),
    *,
    step: int | None = None,
    check: Callable[[Store], None] | None = None,
) -> dict[str, Any]:
    """Writes the model files of a JAX export. `mtl_jax.export` also checks them, and adds a model card.

    An export that is there stays as it is until the whole of the new one has been written. A second export to
    the same folder is refused while this one is under way.

    Args:
        run: The run's folder.
        out: A new or empty folder, or an export to replace.
        modules: Your own modules, if the run was trained with any.
        step: The step of the checkpoint to export. By default the best on dev.
        check: Gets the finished draft before it is put in place, and may add to it or raise.

    Returns:
        The contents of `functions.json`, which describes each task's function.

    Example:
        export("runs/quickstart", "model")
        model = mtl_jax.load("model")
    """
    source, target = run if isinstance(run, Folder) else Folder(run, step), Folder(out)
    models = (
        model for part in dict.fromkeys(source.serving().values()) for model in part.members() or [part]
    )
    specs = {model: model.spec_with(modules) for model in models}
    if source.holds() != "run":
        raise UserError(f"{source.store} is an export already. Copy it, or name the run that it came from.")
    target.refuse_unless_free_for("export", "--out")  # Before a lock file is left among a user's files.
    with target.store.lock():
        target.refuse_unless_free_for("export", "--out")
        target.store.delete(DRAFT)
        draft = Folder(target.store / DRAFT)
        try:
            if len(specs) > 1:
                manifest = _write_parts(source, modules, draft)
            else:
                manifest = _write(*specs.popitem(), draft)
            if check:
                check(draft.store)
        except BaseException:
            with contextlib.suppress(UserError, RunError):
                target.store.delete(DRAFT)
            raise
        _put_in_place(draft.store, target.store)
    return manifest


def _header() -> dict[str, Any]:
    return {"jax_version": jax.__version__, "platforms": list(PLATFORMS)}


def _write(
    source: Folder, spec: ModelSpec, target: Folder, wanted: Collection[str] | None = None
) -> dict[str, Any]:
    """Writes one model with the weights and functions of the `wanted` tasks, or all. Returns its manifest."""
    tasks = [task for name, task in spec.tasks.items() if name in (wanted or source.served_tasks())]
    finished, entries = source.store.exists(RESULTS) or source.holds() == "export", dict[str, Any]()
    for stage in spec.stages:
        if served := [task for task in tasks if spec.stage_of(task.name) is stage]:
            variables = stage.model.for_inference(source.variables(stage))
            variables = of_tasks(stage, variables, [task.name for task in served])
            write_weights(target.store, stage.index, variables)
        for task in served:
            function = task_function(spec, task, variables)
            file = f"task_{list(spec.tasks).index(task.name)}.jaxexport"
            target.store.write(file, bytes(function.serialize()))
            entries[task.name] = {"function": file, "weights": weights_file(stage.index)}
            entries[task.name] |= _describe(spec, task, function)
    preprocessor = spec.preprocessor
    manifest = _header() | {
        "max_length": preprocessor.max_length,
        **preprocessor.frame._asdict(),
        "prompt": preprocessor.prompt,
        "prompt_tokens": len(preprocessor.prompt_ids),
        "long_texts": preprocessor.long_texts,
        "keeps_tail": preprocessor.keeps_tail,
        "word_pattern": WORD_PATTERN,
        "word_shapes": preprocessor.word_shapes,
        "unknown": preprocessor.tokenizer.unknown,
        "finished": finished,
        "tasks": {task.name: entries[task.name] for task in tasks},
    }
    target.write(spec, source.fingerprints(), "export")
    copy_seen_texts(source, target)
    target.store.write_json(FUNCTIONS, manifest)
    return manifest


def _write_parts(source: Folder, modules: Sequence[str], target: Folder) -> dict[str, Any]:
    """Writes each of a run's several models as an export in a subfolder, since each has its tokenizer."""
    serving = source.serving()
    folders = {part: f"{_PART}{number}" for number, part in enumerate(dict.fromkeys(serving.values()))}
    entries = {
        part: _write_part(part, modules, target, folder, [task for task in serving if serving[task] is part])
        for part, folder in folders.items()
    }
    parts = {task: folders[part] for task, part in serving.items()}
    tasks = {task: entries[part] for task, part in serving.items()}
    manifest = _header() | {"finished": True, "tasks": tasks}
    target.write_config(source.config(), "export")
    target.write_parts(source.served_tasks(), parts, source.fingerprints())
    target.store.write_json(FUNCTIONS, manifest)
    return manifest


def _write_part(
    part: Folder, modules: Sequence[str], export: Folder, name: str, tasks: list[str]
) -> dict[str, Any]:
    """Writes one model or one ensemble into a subfolder, and returns its tasks' entry in the manifest."""
    target = Folder(export.store / name)
    if not (members := part.members()):
        _write(part, part.spec_with(modules), target, tasks)
        return {"export": name}
    places = [f"{name}/{MEMBERS}/{number}" for number in range(len(members))]
    for member, place in zip(members, places, strict=True):
        _write(member, member.spec_with(modules), Folder(export.store / place), tasks)
    target.write_config(part.config(), "export")
    target.write_parts(part.tasks(), {}, part.fingerprints())
    copy_seen_texts(part, target)
    return {"export": places[0], "ensemble": places}


def _put_in_place(draft: Store, target: Store) -> None:
    """Moves the draft's files into place. Meanwhile `FUNCTIONS` is missing, so no mixture can be loaded."""
    # The config marks a folder as ours, and the manifest marks it as complete.
    names = sorted(draft.names(), key=lambda name: (name != CONFIG, name == FUNCTIONS))
    target.delete(FUNCTIONS)
    try:
        for name in filter(_EXPORTED_FILE.fullmatch, target.names()):
            target.delete(name)
        for name in names:
            (target.move if name.startswith(_PART) else target.replace)(f"{DRAFT}/{name}", name)
    except UserError as error:
        cause = getattr(error, "cause", "There is no space left.")
        raise RunError(f"{cause} The export in {target} is incomplete. Export the run again.") from None
    target.delete(DRAFT)


def task_function(spec: ModelSpec, task: Task, variables: dict[str, Any]) -> jax.export.Exported:
    """Returns `function(weights, inputs)`. The weights are an argument, so that tasks share one copy."""
    stage, kind = spec.stage_of(task.name), kind_of(task)
    sentences = _sentences(spec, task)
    pools_windows = spec.preprocessor.long_texts == "windows" and task.pools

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
        batch = Batch(jnp.array(stage.layout.indices[task.name]), example_weights=jnp.ones(rows), **fields)
        outputs: Any = stage.model.apply(nested_weights(weights), batch, task.name, method="predict")
        return kind.in_units(task, outputs)

    def trace(rows: Any, length: Any) -> jax.export.Exported:
        types = {"tokens": np.int32, "marks": np.int32, "mask": bool}
        shape = (rows, windows * sentences if pools_windows else sentences, length)
        inputs = {name: jax.ShapeDtypeStruct(shape, dtype) for name, dtype in types.items()}
        if kind.reads_starts or kind.needs_whole_sentence:
            inputs["starts"] = jax.ShapeDtypeStruct((rows, length), bool)
        return jax.export.export(jax.jit(predict), platforms=PLATFORMS)(flat_weights(variables), inputs)

    limit = spec.preprocessor.limit
    constraints = [f"length <= {limit}"] if limit else []
    rows, windows, length = jax.export.symbolic_shape("rows, windows, length", constraints=constraints)
    try:
        return trace(rows, length)
    except (jax.errors.InconclusiveDimensionOperation, TypeError, IndexError):
        if not spec.config.modules:
            raise
        fixed = spec.preprocessor.longest_row(task.pair)
        logger.warning(
            f"Your modules need a known length, so {task.name}'s function takes exactly {fixed} tokens."
        )
        return trace(rows, fixed)


def _sentences(spec: ModelSpec, task: Task) -> int:
    """Returns the number of sequences in a window: two for a pair whose texts are read apart."""
    return 2 if task.pair and not spec.preprocessor.joined else 1


def _describe(spec: ModelSpec, task: Task, function: jax.export.Exported) -> dict[str, Any]:
    """Returns a task's entry in the manifest."""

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
        "sentences": _sentences(spec, task),
        "as_words": task.as_words,
        "labels": list(task.labels),
        "length_limit": spec.preprocessor.limit,
        "inputs": shapes(inputs),
        "outputs": shapes(jax.tree.unflatten(function.out_tree, function.out_avals)),
    }
