"""Holds an export against the run that it came from."""

import dataclasses
import logging

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.files.notes import quiet_readers
from mtl_jax.errors import RunError, UserError
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.experiment.held_out import held_out_rows
from mtl_jax.inference.answerer import Answerer
from mtl_jax.inference.inputs import as_examples
from mtl_jax.inference.model import Model
from mtl_jax.runs.folder import Folder
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_MOST_ROWS = 5000  # Of each task.
_MADE_UP = 100  # Texts, where no held-out rows can be read.
_LEAST_AGREEMENT = 0.9  # On those. They are nonsense, so many are close calls.


@dataclasses.dataclass(frozen=True)
class Change:
    """How an export differs from its run on one task."""

    task: str
    metric: str
    rows: int
    agreement: float  # The share of texts, or of words, with the same answer.
    split: str | None = None  # On which the two scores were taken, if any could be read.
    run: float | None = None
    export: float | None = None

    def __str__(self) -> str:
        same = f"{self.agreement:.1%} of the answers are the same"
        if self.run is None or self.export is None:
            return f"{self.task}: on {self.rows} made-up texts, {same}."
        scores = f"{self.run:.4f} in the run, {self.export:.4f} in the export ({self.export - self.run:+.4f})"
        return f"{self.task}: {self.split} {self.metric} {scores}. On its {self.rows:,} rows, {same}."


def rows_to_check(folder: Folder, run: Model) -> dict[str, tuple[str, Examples]]:
    """Returns for each task a split that it was not fitted to, with its rows, as far as they can be read.

    That is dev, or test after a refit on dev: a model is so sure of its own rows that they hide any loss.
    """
    try:
        with quiet_readers():
            splits = held_out_rows(folder, run.tasks).splits
    except UserError as error:
        logger.warning(f"The run's data cannot be read, so no score is checked. {error}")
        return {}
    chosen = {}
    for name in run.tasks:
        split = "test" if run.trained_on_dev(name) else "dev"
        if rows := splits.get(split, {}).get(name):
            chosen[name] = split, rows.take(range(0, len(rows), len(rows) // _MOST_ROWS + 1))
    return chosen


def changes_of(run: Model, export: Answerer, held_out: dict[str, tuple[str, Examples]]) -> list[Change]:
    """Returns how the export answers each task, beside the run."""
    changes = []
    for name, task in run.tasks.items():
        split, examples = held_out.get(name) or (None, _made_up(run, task))
        both = [model.predictions(task, examples) for model in (run, export)]
        same = np.isclose(both[0].predicted, both[1].predicted, rtol=0, atol=0.05 * task.std)
        scores = [Outcome.of(task, examples, each).scores(task)[task.metric] for each in both if split]
        agreement = float(same.reshape(len(same), -1).all(1).mean())
        changes.append(Change(name, task.metric, len(examples), agreement, split, *scores))
    return changes


def refuse_losses(changes: list[Change], max_loss: float, int8: bool) -> None:
    """Raises if a task loses more than `max_loss` of its score, or without a score changes many answers."""
    for change in changes:
        if change.run is None or change.export is None:
            loss = _LEAST_AGREEMENT - change.agreement
        else:
            loss = change.run - change.export
        if not loss <= max_loss + 1e-9:
            other = "Leave --int8 out" if int8 else "Use --format jax"
            raise RunError(
                f"{change} That loses more than {max_loss:g}, so nothing was written. {other}, or give "
                f"--max-loss {np.ceil(loss * 100 + 1e-6) / 100:g}."
            )


def _made_up(run: Model, task: Task) -> Examples:
    """Returns texts of random words from the model's vocabulary."""
    backend, random = (
        run.predictors[task.name].members(task.name)[0].spec.tokenizer.backend,
        np.random.default_rng(0),
    )

    def text() -> str:
        return (
            backend.decode(random.integers(backend.get_vocab_size(), size=random.integers(3, 20)).tolist())
            or "a"
        )

    return as_examples(task, [(text(), text()) if task.pair else text() for _ in range(_MADE_UP)])
