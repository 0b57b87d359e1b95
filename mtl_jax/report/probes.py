"""Measures a run's best checkpoint for its report. The figures are saved, so they outlive the checkpoint."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from mtl_jax.data.batches import Batch, join_tasks, task_batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.errors import UserError
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING, Params
from mtl_jax.models.stacking import StackedParams, TaskStack, entry_of
from mtl_jax.runs.files import CHECKPOINTS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.data import corpus_of
from mtl_jax.runs.spec import ModelSpec
from mtl_jax.runs.stage_tasks import source_tasks
from mtl_jax.study.folder import Run

logger = logging.getLogger(__name__)

PROBES = "probes.json"
GRADIENTS, LABELS = "gradient_cosine", "label_similarity"
EXAMPLES = 256  # Of each task's training rows.
_SKETCH = 2**21

Matrix = dict[str, Any]  # `names` [n], and `cosine` [n][n] with None where a vector is zero.


def probe(run: Run, gradients: bool, modules: Sequence[str]) -> dict[str, Matrix | str]:
    """Returns by name each matrix of cosines that applies to the run, or the reason why it is missing."""
    method, steps = method_of(run.config), run.results.train["steps"]
    # The others' heads are untrained at that checkpoint, or were kept from an earlier run without their data.
    sources = [name for name in source_tasks(run.config, run.tasks) if name in run.outcomes["dev"]]
    saved = run.store.read_json(PROBES) if run.store.exists(PROBES) else {}
    if saved.get("steps") != steps:  # The run was continued since.
        saved = {"steps": steps}

    @functools.cache
    def best() -> tuple[ModelSpec, Params]:
        if not (run.store / CHECKPOINTS).names():
            raise UserError("The run's checkpoints are gone.")
        spec = Folder(run.store).spec_with(modules)
        return spec, Folder(run.store).variables(spec.stages[0])["params"]

    def of_gradients() -> Matrix:
        if not gradients:
            raise UserError("They were skipped. Run `mtl-jax report` without --no-gradients.")
        spec, params = best()
        logger.info("Measuring the tasks' gradients, which --no-gradients skips.")
        vectors = task_gradients(spec, params, _training_rows(run, spec))
        if len(names := [name for name in sources if name in vectors]) < 2:
            raise UserError("The run has the training rows of one task only.")
        return _cosines(names, np.stack([vectors[name] for name in names]))

    def of_labels() -> Matrix:
        spec, params = best()
        return _cosines(*method_of(spec.config).label_vectors(spec.stages[0].model, params))

    wanted: dict[str, Callable[[], Matrix]] = {}
    if method.learns_shared_layers and len(sources) > 1:
        wanted[GRADIENTS] = of_gradients
    if method.joins_labels:
        wanted[LABELS] = of_labels
    reasons = {}
    for name, measure in wanted.items():
        if name not in saved:
            try:
                saved[name] = measure()
            except UserError as error:
                reasons[name] = str(error)
            else:
                run.store.write_json(PROBES, saved, indent=None)
    return {name: saved.get(name) or reasons[name] for name in wanted}


def _training_rows(run: Run, spec: ModelSpec) -> dict[str, Rows]:
    """Returns a sample of each main task's training rows. Raises if they are gone or have changed."""
    try:
        data = corpus_of(Folder(run.store), spec.config).data
    except UserError as error:
        raise UserError(f"The training data are gone. {error}") from None
    rows, fingerprints = {}, Folder(run.store).fingerprints()
    for name in run.main:
        if name not in data and run.config.init_from:
            continue
        if name not in data or fingerprint(data[name].splits["train"]) != fingerprints[name]["train"]:
            raise UserError(f"The training rows of {name} have changed since the run.")
        examples = data[name].splits["train"]
        chosen = np.random.default_rng(0).permutation(len(examples))[:EXAMPLES]
        rows[name] = spec.preprocessor.encode(spec.tasks[name], examples.take(chosen.tolist()))
    return rows


def task_gradients(spec: ModelSpec, params: Params, rows: dict[str, Rows]) -> dict[str, np.ndarray]:
    """Returns the gradient of each task's loss on its `rows`, as a `sketch` over the shared parameters.

    Dropout is off. Regularisers are left out: all tasks have them in common, so they would make any two
    look alike. Each group has one padded length, and so one compilation.
    """
    stage, size = spec.stages[0], spec.config.train.batch_size
    layout, stack = stage.layout, stage.stack
    stacked = jax.device_put(stack.stack(params, layout.names))
    left_out = set(stage.model.training_only)
    if not spec.config.model.train_vectors:
        left_out.add(EMBEDDING)
    names = [name for name in stacked if not stack.is_private(name) and entry_of(name) not in left_out]
    shared = {name: stacked[name] for name in names}
    rest, vectors = {name: value for name, value in stacked.items() if name not in shared}, {}
    for group in stack.main_groups:
        members = zip(layout.tasks_by_group[group], group.indices, strict=True)
        indices = {name: index for name, index in members if name in rows}
        length = max((int(rows[name].longest.max()) for name in indices), default=0)
        for name, index in indices.items():
            count, total = len(rows[name]), np.zeros((), np.float32)
            for chosen in np.array_split(np.arange(count), -(-count // size)):
                batch = join_tasks([task_batch(layout.tasks[name], index, rows[name], chosen, size, length)])
                gradient = np.asarray(_gradient(stack, group, shared, rest, batch))
                total = total + gradient * (len(chosen) / count)
            vectors[name] = sketch(total)
    return vectors


@functools.partial(jax.jit, static_argnums=(0, 1))
def _gradient(
    stack: TaskStack, group: Group, shared: StackedParams, rest: StackedParams, batch: Batch
) -> jax.Array:
    def loss(shared: StackedParams) -> jax.Array:
        params = stack.select_tasks(shared | rest, group, batch.task)
        losses = stack.map_tasks(
            lambda apply, inputs: apply("forward", inputs).loss, params, stack.tables(params), group, batch
        )
        return losses.sum()

    return ravel_pytree(jax.grad(loss)(shared))[0]


def sketch(vector: np.ndarray, width: int = _SKETCH) -> np.ndarray:
    """Folds a vector [n] to at most [width] under random signs. Cosines change by about 1 / sqrt(width)."""
    if len(vector) <= width:
        return vector
    signs = 2 * np.random.default_rng(0).integers(2, size=len(vector), dtype=np.int8) - 1
    return np.pad(vector * signs, (0, -len(vector) % width)).reshape(-1, width).sum(0)


def _cosines(names: list[str], vectors: np.ndarray) -> Matrix:
    """Returns the cosines between the rows of `vectors` [n, width]."""
    vectors = vectors.astype(np.float64)
    products = vectors @ vectors.T
    with np.errstate(invalid="ignore"):
        cosines = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    rows = [[round(value, 4) if np.isfinite(value) else None for value in row] for row in cosines.tolist()]
    return {"names": names, "cosine": rows}
