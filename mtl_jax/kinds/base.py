"""The base class for kinds of task, which holds all that differs from one kind to another.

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
    from mtl_jax.data.tokens.preprocessor import Preprocessor
    from mtl_jax.data.tokens.rows import Rows
    from mtl_jax.data.tokens.tokenizer import Tokenizer
    from mtl_jax.kinds.tags import WordSpan
    from mtl_jax.tasks import Task

Arrays = dict[str, Any]
LABELS = "labels"  # Among a batch's targets.
ABOUT_AN_ANSWER = ("probabilities", "confidence", "confidences", "tag_confidences", "familiarity", "abstain")


class Predictions(NamedTuple):
    """A model's decoded outputs for N examples or words."""

    predicted: np.ndarray  # [N, ...], in the form of `Kind.gold`.
    probabilities: np.ndarray | None = None  # [N, classes]
    confidence: np.ndarray | None = None  # [N]: the probability of `predicted`, where the rest are not kept.
    listed: np.ndarray | None = None  # [N, k]: the classes that an answer is to show, if not all.


def named(
    task: "Task", row: np.ndarray, listed: np.ndarray | None = None, digits: int = 7
) -> dict[str, float]:
    """Returns one example's probabilities [classes] by label: all, or the `listed` ones in that order."""
    labels = task.labels if listed is None else [task.labels[at] for at in listed.tolist()]
    shown = (row if listed is None else row[listed]).tolist()
    return {label: float(f"{p:.{digits}g}") for label, p in zip(labels, shown, strict=True)}


class Picture(NamedTuple):
    """The right and the predicted answers, each [N], that the report plots against each other."""

    gold: np.ndarray
    predicted: np.ndarray
    labels: (
        Sequence[str] | None
    )  # What those are indices of, for a confusion matrix. None for a scatter plot.


class Tally(NamedTuple):
    """For each label or type of entity, how often it is the answer, the prediction, and both."""

    heading: str  # What `names` are.
    names: list[str]
    gold: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray


@dataclasses.dataclass(frozen=True)
class Kind:
    """A kind of task: its labels, targets, head, loss, decoding and metrics.

    The defaults suit one class per text. A subclass's fields are its config keys, `options.NAME.KEY`.

    Example:
        class Squared(Kind):
            def losses(self, outputs, batch):
                return super().losses(outputs, batch) ** 2


        register_kind("squared", Squared)
    """

    word_level: ClassVar[bool] = False  # Whether the head reads each word's state, and not the pooled ones.
    # Whether the head reads every token's state for an answer about a whole row, which `rows_of` then makes.
    reads_tokens: ClassVar[bool] = False
    has_own_rows: ClassVar[bool] = False  # Whether it implements `rows_of`, and `decode` joins those rows.
    only_helps: ClassVar[bool] = False  # Whether it is auxiliary, and no part of the trained model's answers.
    needs_whole_sentence: ClassVar[bool] = False  # Otherwise long sentences are cut into windows.
    reads_starts: ClassVar[bool] = False  # Whether `outputs` or `predict` needs `batch.starts`.
    # The built-in kind whose labels a file holds for this one. With None, `parse` gets each cell as it is.
    reads_as: ClassVar[str | None] = "classification"
    # Whether tasks with different numbers of labels may share a compiled step. The head must then be a
    # `Dense` under a softmax: it is padded, and the spare labels get a bias that excludes them.
    pads: ClassVar[bool] = False

    # Labels and targets.

    def parse(self, cell: str) -> Any:
        """Returns the label that a cell's text stands for, or raises `ValueError` with the reason."""
        return cell

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        """Returns each occurrence of a class in the labels, or nothing if they are not classes."""
        return labels

    def label_of(self, name: str) -> Any:
        """Returns the label of a text that has just this class, or None if no text can stand for a class."""
        return None

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        """Returns `task` with what follows from its training labels, such as its classes."""
        counts = collections.Counter(self.classes(labels))
        if len(counts) < 2:
            raise UserError(
                f"{task.name}: every training label is {min(counts, default='')!r}. "
                f"Check tasks.{task.name}.label."
            )
        return self.with_classes(task, counts, settings)

    def with_classes(self, task: "Task", counts: collections.Counter[str], settings: "TaskConfig") -> "Task":
        """Returns `task` with the counted classes, their weights and the positive class."""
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
        positive = settings.positive
        if positive is None and len(classes) == 2:
            positive = "accept" if classes == ("accept", "reject") else classes[-1]
        return dataclasses.replace(task, labels=classes, class_weights=weights, positive=positive)

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        """Returns the stratum [rows] by which splits are balanced, with -1 where a label is None."""
        names = [None if label is None else str(label) for label in labels]
        ordered = sorted(filter(None, set(names)), key=lambda name: (name.casefold(), name))
        numbers = {name: number for number, name in enumerate(ordered)}
        return np.array([numbers.get(name or "", -1) for name in names], np.int64)

    def essential(self, strata: np.ndarray) -> np.ndarray:
        """Returns groups [rows] of which training must keep a row each, so that every class is learned."""
        return strata

    def targets(self, task: "Task", labels: Sequence[Any]) -> np.ndarray:
        """Returns the labels as the array [N, ...] that `losses` reads in `batch.labels`."""
        return self.indices(task.labels, labels).astype(np.int32)

    def rows_of(self, task: "Task", preprocessor: "Preprocessor", examples: "Examples") -> "Rows":
        """Returns the rows of a kind that `has_own_rows`, with targets if the examples have labels.

        An example may give any number of rows. `decode` gets their arrays, together with the rows' `notes`.
        """
        raise NotImplementedError

    def for_model(self, task: "Task", tokenizer: "Tokenizer", pretrained: dict[str, Any] | None) -> "Task":
        """Returns `task` with what follows from the model that it is trained on."""
        return task

    def row_targets(self, task: "Task", examples: "Examples", rows: "Rows") -> dict[str, np.ndarray]:
        """Returns the arrays of `batch.targets` by name: [rows, ...], or [tokens, ...] for a word-level kind.

        `rows` are the tokens of `examples`. Override this to add further targets, such as positions.
        """
        labels = self.targets(task, () if examples.labels is None else examples.labels)
        return {LABELS: rows.at_starts(labels) if self.word_level else labels}

    def weights(self, task: "Task", targets: np.ndarray) -> np.ndarray | None:
        """Returns the factor for each of a batch's losses, or None if all count the same."""
        return np.array(task.class_weights, np.float32)[targets] if task.class_weights else None

    def guessing_loss(self, task: "Task", labels: Sequence[Any]) -> float:
        """Returns the least mean loss without reading the texts, by which the kinds' losses are scaled."""
        if not task.labels:
            return 1.0
        counts = np.array(list(collections.Counter(self.classes(labels)).values()))
        return float(-(counts * np.log(counts / counts.sum())).sum() / counts.sum())

    def indices(self, known: Sequence[str], labels: Iterable[Any]) -> np.ndarray:
        """Returns the index in `known` of each class that occurs in the labels."""
        index_of = {label: index for index, label in enumerate(known)}
        return np.array([index_of[label] for label in self.classes(labels)], int)

    # The network. Tasks share a compiled step, so these see no task.

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        """Returns the layer that turns features into outputs."""
        import flax.linen as nn

        return nn.Dense(max(len(labels), 1), kernel_init=nn.initializers.normal(0.02))

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        """Returns the model's outputs for features [B, width], or [B, L, width] for a word-level kind."""
        return head(features)

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        """Returns each row's loss [B], or each token's [B, L] for a word-level kind."""
        import optax

        return optax.softmax_cross_entropy_with_integer_labels(outputs, batch.labels)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        """Returns the arrays [B, ...] that leave the device, by name."""
        import jax

        return {"probabilities": jax.nn.softmax(outputs)}

    def matching_outputs(self, task: "Task", purpose: str, names: Sequence[str]) -> list[int] | None:
        """Returns the output of a checkpoint's head for each of the task's, if that head does this task.

        `purpose` ends the name of its class in Transformers, and `names` are those of its outputs.
        """
        wanted = "TokenClassification" if self.word_level else "SequenceClassification"
        numbers = {name.casefold(): number for number, name in enumerate(names)}
        labels = [label.casefold() for label in task.labels]
        known = purpose == wanted and labels and set(labels) <= set(numbers)
        return [numbers[label] for label in labels] if known else None

    def head_params(self, task: "Task", dense: dict[str, np.ndarray]) -> dict[str, Any]:
        """Returns the parameters with which `head` computes what a checkpoint's last layer does."""
        return dense

    def anchors(self, task: "Task") -> dict[str, float]:
        """Returns the task's labels in mechanism C's joint softmax, each with the target it stands for.

        The targets must be evenly spaced. With none, the task keeps its usual head under C.
        """
        return {}

    def from_anchors(self, log_probabilities: "jax.Array", anchors: "jax.Array") -> Any:
        """Returns `outputs` under mechanism C, from a slice [B, A] of the joint softmax and anchors [A]."""
        return log_probabilities

    # Distillation. A word-level kind learns a teacher's tags as if they were labels, and needs neither.

    def teacher_targets(self, task: "Task", answers: np.ndarray) -> np.ndarray:
        """Returns `batch.teacher` [N, K] from a teacher's probabilities, or else its predictions."""
        return answers

    def teacher_losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        """Returns T² times each row's divergence [B] from the teacher at temperature T (Hinton et al.)."""
        import jax
        import jax.numpy as jnp

        assert batch.teacher is not None
        assert batch.temperature is not None
        temperature = batch.temperature[:, None]
        wanted = batch.teacher[:, : outputs.shape[-1]] ** (1 / temperature)
        wanted /= jnp.maximum(wanted.sum(-1, keepdims=True), 1e-30)
        predicted = jax.nn.log_softmax(outputs / temperature)
        return (temperature**2 * (jax.scipy.special.xlogy(wanted, wanted) - wanted * predicted)).sum(-1)

    # Decoding.

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        """Returns `predict`'s arrays in the task's units, as an exported function gives them."""
        return arrays

    def at_words(self, arrays: Arrays, starts: np.ndarray) -> Arrays:
        """Returns one row's arrays as [words, ...], given the positions of its words' first tokens."""
        return {name: array[starts] for name, array in arrays.items()}

    def join_windows(self, task: "Task", windows: Sequence[Arrays]) -> Arrays:
        """Returns one text's arrays [words, ...], from `at_words` of each of its rows."""
        return {name: np.concatenate([window[name] for window in windows]) for name in windows[0]}

    def tuned(self, task: "Task", dev: "Examples", predictions: Predictions) -> "Task":
        """Returns `task` with the settings that its decoding chooses from predictions on dev."""
        return task

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        """Returns the predictions that `predict`'s arrays [N, ...] stand for."""
        probabilities = self.in_units(task, arrays)["probabilities"]
        return Predictions(probabilities.argmax(1), probabilities)

    def mean_of(self, task: "Task", members: Sequence[Predictions]) -> Predictions | None:
        """Returns an ensemble's predictions from its members', or None if the kind has no ensembles."""
        return None

    def answers(
        self, task: "Task", examples: "Examples", predictions: Predictions
    ) -> Iterator[dict[str, Any]]:
        """Yields each example's answer, as `mtl-jax predict` prints it."""
        assert predictions.probabilities is not None
        for at, label in enumerate(predictions.predicted.tolist()):
            listed = None if predictions.listed is None else predictions.listed[at]
            yield {
                "label": task.labels[label],
                "probabilities": named(task, predictions.probabilities[at], listed),
            }

    def value(self, answer: dict[str, Any]) -> Any:
        """Returns an answer as a table's cell: its one entry besides the probabilities, or all of them."""
        rest = {key: entry for key, entry in answer.items() if key not in ABOUT_AN_ANSWER}
        return rest.popitem()[1] if len(rest) == 1 else rest

    def calibrated(self, task: "Task", predictions: Predictions) -> np.ndarray | None:
        """Returns the probabilities [N, classes] at the task's temperature, if there are any."""
        probabilities = predictions.probabilities
        if probabilities is None or probabilities.ndim != 2 or predictions.predicted.ndim != 1:
            return None
        return among_classes(probabilities, task.temperature)

    def confidence(self, task: "Task", predictions: Predictions) -> np.ndarray | None:
        """Returns the calibrated probability [N] that each prediction is right, if the kind has one."""
        if (calibrated := self.calibrated(task, predictions)) is None:
            return None
        return calibrated[np.arange(len(calibrated)), predictions.predicted.astype(int)]

    def spans(self, task: "Task", answer: dict[str, Any]) -> "list[WordSpan] | None":
        """Returns the spans of words that an answer marks, or None if the kind marks none."""
        return None

    def prominence(self, predictions: Predictions) -> np.ndarray | None:
        """Returns how far each answer [N] stands out from the others, if that tells a familiar text."""
        return None

    def label_probabilities(self, predictions: Predictions) -> np.ndarray | None:
        """Returns the probabilities [N, labels], if each label is a decision of its own."""
        return None

    def span_probabilities(self, task: "Task", spans: "list[WordSpan]", confidence: np.ndarray) -> np.ndarray:
        """Returns the probability of each of a text's `spans`, from that of each word's answer [words]."""
        return np.array([confidence[first:after].prod() for first, after, _ in spans])

    # Scores and reports.

    def judged_parts(
        self,
        task: "Task",
        labels: Sequence[str],
        gold: np.ndarray,
        predictions: Predictions,
        offsets: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the probability of each predicted span or of each label, and whether it is right."""
        return None

    def scored(self, task: "Task", labels: Sequence[str], predictions: Predictions) -> Predictions:
        """Returns the predictions in the form of `gold`, with any settings `tuned` since their decoding."""
        return predictions

    def compared(
        self, task: "Task", labels: Sequence[str], examples: "Examples", predictions: Predictions
    ) -> tuple[np.ndarray, Predictions]:
        """Returns the right answers and the predictions, in the form that the metrics take."""
        return self.gold(labels, examples), self.scored(task, labels, predictions)

    def right(self, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Returns whether each of the `compared` answers [N] is wholly right."""
        return np.asarray((gold == predicted).all(tuple(range(1, gold.ndim))))

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Returns the names of the kind's metrics in `mtl_jax.metrics`, the deciding one first."""
        if len(labels) == 2:
            return ("accuracy", "f1", "macro_f1", "matthews")
        return ("accuracy", "macro_f1", "matthews")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        """Returns the right answers [N, ...]. `labels` are the task's, then those that training never saw."""
        return self.indices(labels, examples.labels or ())

    def majority(self, task: "Task", gold: np.ndarray) -> np.ndarray | None:
        """Returns the constant answer that a model must beat: the commonest row of `gold`, or the mean."""
        if gold.dtype.kind == "f":
            return gold.mean(0)
        if gold.dtype.kind not in "biu":
            return None
        answers, counts = np.unique(gold, axis=0, return_counts=True)
        return answers[counts.argmax()]

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        """Returns how bad each example's mistake is, with 0 for none, or None to list no mistakes."""
        if self.word_level or gold.ndim > 1:
            return None
        return (gold != predicted) * (1.0 if confidence is None else confidence)

    def shown(self, labels: Sequence[str], answer: np.ndarray) -> str | float:
        """Returns one right or predicted answer as the report's list of mistakes shows it."""
        return (np.asarray(labels)[answer] if len(labels) else answer).tolist()

    def tally(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Tally | None:
        """Returns the counts behind the report's table of precision, recall and F1, if it has one."""
        return None

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        """Returns what the report plots for the task, if anything."""
        return Picture(gold, predicted, labels) if gold.ndim == 1 else None

    def linear_model(self, strength: float) -> Any:
        """Returns the model that `tfidf` and `frozen` fit, or None. `strength` is scikit-learn's `C`."""
        return None

    def linear_targets(self, task: "Task", examples: "Examples") -> tuple[np.ndarray, np.ndarray]:
        """Returns the targets and the sample weights for the linear model's `fit`."""
        gold = self.gold(task.labels, examples)
        weights = self.weights(task, gold)
        return gold, np.ones(len(gold)) if weights is None else weights

    def label_odds(self, task: "Task", scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Returns how much likelier each of the labels [N] is by a linear model's scores than by chance."""
        from scipy.special import softmax

        given = softmax(scores.astype(float), axis=1)[np.arange(len(gold)), gold]
        return given * (scores.shape[1] - 1) / np.maximum(1 - given, 1e-12)

    def linear_predictions(self, task: "Task", scores: np.ndarray, examples: "Examples") -> Predictions:
        """Returns the predictions for a linear model's scores [N, classes], which it may overwrite."""
        scores -= scores.max(1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(1, keepdims=True)
        return Predictions(scores.argmax(1), scores)
