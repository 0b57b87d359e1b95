"""All that differs from one kind of task to another.

Reading data needs no JAX, so the files of this folder import it only inside the network's functions.
N is the number of examples, or of words for a word-level kind. B is a batch's rows and L its length.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds.temperature import among_classes

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.kinds.tags import WordSpan
    from mtl_jax.tasks import Task

Arrays = dict[str, Any]
_ABOUT_AN_ANSWER = ("probabilities", "confidence", "confidences")


class Predictions(NamedTuple):
    predicted: np.ndarray  # [N, ...], in the form of `Kind.gold`.
    probabilities: np.ndarray | None = None  # [N, classes]
    sureness: np.ndarray | None = None  # [N]: the probability of `predicted`, where the rest are not kept.
    listed: np.ndarray | None = None  # [N, k]: the classes that an answer is to show, if not all.


def named(
    task: "Task", row: np.ndarray, listed: np.ndarray | None = None, digits: int = 7
) -> dict[str, float]:
    """One example's probabilities [classes] by label: all, or the `listed` ones in that order."""
    labels = task.labels if listed is None else [task.labels[at] for at in listed.tolist()]
    shown = (row if listed is None else row[listed]).tolist()
    return {label: float(f"{p:.{digits}g}") for label, p in zip(labels, shown, strict=True)}


class Picture(NamedTuple):
    """Right answers against predicted ones, each [N]."""

    gold: np.ndarray
    predicted: np.ndarray
    classes: bool = True  # Indices of labels, for a confusion matrix. Otherwise numbers, for a scatter plot.


class Tally(NamedTuple):
    """For each label or type of entity, how often it is the answer, the prediction, and both."""

    heading: str  # What `names` are.
    names: list[str]
    gold: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray


@dataclasses.dataclass(frozen=True)
class Kind:
    """The defaults suit one class per text. A subclass's fields are its config keys."""

    word_level: ClassVar[bool] = False  # Whether the head reads each word's state, and not the pooled ones.
    needs_whole_sentence: ClassVar[bool] = False  # Otherwise long sentences are cut into windows.
    reads_starts: ClassVar[bool] = False  # Whether `outputs` or `predict` needs `batch.starts`.
    # The built-in kind whose labels a file holds for this one. With None, `parse` gets each cell as it is.
    reads_as: ClassVar[str | None] = "classification"
    # Whether tasks with different numbers of labels may share a compiled step. The head must then be a
    # `Dense` under a softmax: it is padded, and the spare labels get a bias that excludes them.
    pads: ClassVar[bool] = False

    # Labels and targets.

    def parse(self, cell: str) -> Any:
        """A label from the text of its cell. Raise `ValueError` with the reason if it is none."""
        return cell

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        """Each occurrence of a class in the examples' labels. Nothing if labels are not classes."""
        return labels

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        """`task` with what follows from its training labels."""
        counts = collections.Counter(self.classes(labels))
        if len(counts) < 2:
            raise UserError(
                f"{task.name}: every training label is {min(counts, default='')!r}. "
                f"Check tasks.{task.name}.label."
            )
        return self.with_classes(task, counts, settings)

    def with_classes(self, task: "Task", counts: collections.Counter[str], settings: "TaskConfig") -> "Task":
        classes, key = tuple(sorted(counts)), f"tasks.{task.name}"
        given = settings.class_weights
        for label in [settings.positive, *(given if isinstance(given, dict) else ())]:
            if label is not None and label not in classes:
                raise UserError(f"{key}: {label!r} is not a training label. {suggest(label, classes)}")
        weights: tuple[float, ...] = ()
        if given == "balanced":
            weights = tuple(counts.total() / len(classes) / counts[label] for label in classes)
        elif isinstance(given, dict):
            weights = tuple(given.get(label, 1.0) for label in classes)
        positive = settings.positive or (classes[-1] if len(classes) == 2 else None)
        return dataclasses.replace(task, labels=classes, class_weights=weights, positive=positive)

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        """int [rows]: what a carved split is balanced by, and -1 where a row's label is None."""
        names = [None if label is None else str(label) for label in labels]
        ordered = sorted(filter(None, set(names)), key=lambda name: (name.casefold(), name))
        numbers = {name: number for number, name in enumerate(ordered)}
        return np.array([numbers.get(name or "", -1) for name in names], np.int64)

    def essential(self, strata: np.ndarray) -> np.ndarray:
        """Groups of rows of which training keeps one each. A class without any could never be predicted."""
        return strata

    def targets(self, task: "Task", labels: Sequence[Any]) -> np.ndarray:
        """[N, ...]: what `losses` finds in `batch.labels`."""
        return self.indices(task.labels, labels).astype(np.int32)

    def weights(self, task: "Task", targets: np.ndarray) -> np.ndarray | None:
        """What each of a batch's losses is multiplied by, if anything."""
        return np.array(task.class_weights, np.float32)[targets] if task.class_weights else None

    def indices(self, known: Sequence[str], labels: Iterable[Any]) -> np.ndarray:
        places = {label: place for place, label in enumerate(known)}
        return np.array([places[label] for label in self.classes(labels)], int)

    # The network. Tasks share a compiled step, so these see no task.

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        import flax.linen as nn

        return nn.Dense(max(len(labels), 1), kernel_init=nn.initializers.normal(0.02))

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        """What the model returns, from features [B, width], or [B, L, width] for a word-level kind."""
        return head(features)

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        """[B], or [B, L] for a word-level kind."""
        import optax

        return optax.softmax_cross_entropy_with_integer_labels(outputs, batch.labels)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        """The arrays [B, ...] that leave the device."""
        import jax

        return {"probabilities": jax.nn.softmax(outputs)}

    def anchors(self, task: "Task") -> dict[str, float]:
        """Its labels in mechanism C's joint softmax, each with the target that it stands for.

        The targets must be evenly spaced. With none, the task keeps its own head under C.
        """
        return {}

    def from_anchors(self, log_probabilities: "jax.Array", anchors: "jax.Array") -> Any:
        """`outputs` under mechanism C, from its slice [B, A] of the joint softmax and its anchors [A]."""
        return log_probabilities

    # Distillation. A word-level kind learns a teacher's tags as if they were labels, and needs neither.

    def teacher_targets(self, task: "Task", answers: np.ndarray) -> np.ndarray:
        """[N, K] for `batch.teacher`, from a teacher's probabilities or, if it has none, its predictions."""
        return answers

    def teacher_losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        """[B]: T² times the divergence from the teacher at temperature T (Hinton et al. 2015)."""
        import jax
        import jax.numpy as jnp

        temperature = batch.temperature[:, None]
        wanted = batch.teacher[:, : outputs.shape[-1]] ** (1 / temperature)
        wanted /= jnp.maximum(wanted.sum(-1, keepdims=True), 1e-30)
        found = jax.nn.log_softmax(outputs / temperature)
        return (temperature**2 * (jax.scipy.special.xlogy(wanted, wanted) - wanted * found)).sum(-1)

    # Decoding.

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        """`predict`'s arrays as an export's function returns them."""
        return arrays

    def at_words(self, arrays: Arrays, starts: np.ndarray) -> Arrays:
        """For a word-level kind: one row's arrays as [words, ...]. `starts` are its words' positions."""
        return {name: array[starts] for name, array in arrays.items()}

    def join_windows(self, task: "Task", windows: Sequence[Arrays]) -> Arrays:
        """For a word-level kind: one text's arrays, from `at_words` of each of its rows."""
        return {name: np.concatenate([window[name] for window in windows]) for name in windows[0]}

    def tuned(self, task: "Task", dev: "Examples", found: Predictions) -> "Task":
        """`task` with whatever its decoding chooses on dev, given a model's predictions there."""
        return task

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        """From `predict`'s arrays, [N, ...]."""
        probabilities = self.in_units(task, arrays)["probabilities"]
        return Predictions(probabilities.argmax(1), probabilities)

    def answers(self, task: "Task", examples: "Examples", found: Predictions) -> Iterator[dict[str, Any]]:
        """One for each example, as `mtl-jax predict` prints it."""
        assert found.probabilities is not None
        for at, label in enumerate(found.predicted.tolist()):
            listed = None if found.listed is None else found.listed[at]
            yield {"label": task.labels[label], "probabilities": named(task, found.probabilities[at], listed)}

    def value(self, answer: dict[str, Any]) -> Any:
        """One of `answers` as a table's cell: its one entry besides the probabilities, or all of them."""
        rest = {key: own for key, own in answer.items() if key not in _ABOUT_AN_ANSWER}
        return rest.popitem()[1] if len(rest) == 1 else rest

    def calibrated(self, task: "Task", found: Predictions) -> np.ndarray | None:
        """[N, classes]: the probabilities at the task's temperature, if there are any."""
        if found.probabilities is None or found.probabilities.ndim != 2 or found.predicted.ndim != 1:
            return None
        return among_classes(found.probabilities, task.temperature)

    def confidence(self, task: "Task", found: Predictions) -> np.ndarray | None:
        """[N]: the probability that a prediction is right, at the task's temperature. Or None."""
        if (calibrated := self.calibrated(task, found)) is None:
            return None
        return calibrated[np.arange(len(calibrated)), found.predicted.astype(int)]

    def spans(self, task: "Task", answer: dict[str, Any]) -> "list[WordSpan] | None":
        """The spans of words in one of `answers`, if it has any to find in a raw text."""
        return None

    # Scores and reports.

    def scored(self, task: "Task", labels: Sequence[str], found: Predictions) -> Predictions:
        """`found` as it is compared with `gold`. The task may have been `tuned` since it was decoded."""
        return found

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Names in `mtl_jax.metrics`, the deciding one first."""
        return ("accuracy", *["f1"] * (len(labels) == 2), "macro_f1", "matthews")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        """[N, ...]: the right answers. `labels` are the task's, then those that training never saw."""
        return self.indices(labels, examples.labels or ())

    def majority(self, task: "Task", gold: np.ndarray) -> np.ndarray | None:
        """The one answer that a model must beat, as a row of `gold`: the commonest, or the mean of scores."""
        if gold.dtype.kind == "f":
            return gold.mean(0)
        if gold.dtype.kind not in "biu":
            return None
        answers, counts = np.unique(gold, axis=0, return_counts=True)
        return answers[counts.argmax()]

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        """[examples]: how bad each mistake is, and 0 for none. With None the report lists no mistakes."""
        if self.word_level or gold.ndim > 1:
            return None
        return (gold != predicted) * (1.0 if confidence is None else confidence)

    def shown(self, labels: Sequence[str], answer: np.ndarray) -> str | float:
        """One example's right or predicted answer, in the report's list of mistakes."""
        return (np.asarray(labels)[answer] if len(labels) else answer).tolist()

    def tally(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Tally | None:
        """The counts behind the report's table of precision, recall and F1, if it has one."""
        return None

    def picture(self, gold: np.ndarray, predicted: np.ndarray) -> Picture | None:
        return Picture(gold, predicted) if gold.ndim == 1 else None

    def linear_model(self, strength: float) -> Any:
        """For `tfidf` and `frozen`, or None: see `linear_models`. `strength` is the inverse penalty."""
        return None

    def linear_targets(self, task: "Task", examples: "Examples") -> tuple[np.ndarray, np.ndarray]:
        """The targets and the weights that its `fit` gets."""
        gold = self.gold(task.labels, examples)
        weights = self.weights(task, gold)
        return gold, np.ones(len(gold)) if weights is None else weights

    def linear_predictions(self, task: "Task", scores: np.ndarray) -> Predictions:
        """As `outputs`, `predict` and `decode` give them. `scores` [N, classes] may be overwritten."""
        scores -= scores.max(1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(1, keepdims=True)
        return Predictions(scores.argmax(1), scores)
