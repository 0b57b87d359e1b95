"""A question on a context, whose answer is a span of the context or none, as in SQuAD.

An example's text is the question and its second text the context. Its label is a tuple of right answers,
each a start and an end in characters, and is empty if there is none. A row is one window of a context.
"""

import dataclasses
import math
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.kinds.base import Arrays, Kind, Picture, Predictions
from mtl_jax.kinds.temperature import yes_or_no

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.data.tokens.preprocessor import Preprocessor
    from mtl_jax.data.tokens.rows import Rows
    from mtl_jax.tasks import Task

IN_CONTEXT = 5  # The mark of a context's token: that of a second text, and one bit more.
BETWEEN_ANSWERS = "|"  # No normalised answer has it.
_USUAL_CONTEXT = 150  # Tokens.


def normalised_answer(text: str) -> str:
    """Returns an answer as SQuAD compares it: without case, punctuation, articles and spare spaces."""
    bare = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", bare).split())


@dataclasses.dataclass(frozen=True)
class SpanAnswer(Kind):
    """Predicts the start and end [N, 2] of each answer, which are equal if there is none."""

    longest_answer: int = 30  # In tokens.
    unanswerable: bool | None = None  # Whether it may give no answer. By default if a training row has none.

    reads_as = "span"
    reads_tokens = has_own_rows = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return ()

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        if settings.class_weights:
            raise UserError(f"{task.name} is a span task. Remove tasks.{task.name}.class_weights.")
        if self.longest_answer < 1:
            raise UserError("options.span.longest_answer takes a number of tokens from 1 up.")
        if not any(labels):
            raise UserError(f"{task.name}: no training question has an answer. Check the file.")
        may_decline = not all(labels) if self.unanswerable is None else self.unanswerable
        return dataclasses.replace(
            task, options=tuple((dict(task.options) | {"unanswerable": may_decline}).items())
        )

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array([-1 if label is None else 0 for label in labels])

    def guessing_loss(self, task: "Task", labels: Sequence[Any]) -> float:
        return math.log(_USUAL_CONTEXT)

    def rows_of(self, task: "Task", preprocessor: "Preprocessor", examples: "Examples") -> "Rows":
        return preprocessor.read_questions(examples, IN_CONTEXT)

    def weights(self, task: "Task", targets: np.ndarray) -> np.ndarray | None:
        return None

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        return super().head(("start", "end"))

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        """Returns the logits [B, 2, L] of start and end, and each position's number [B, L] in the context.

        Numbers count from 1. The first position has 0, and stands for no answer. All others have -1.
        """
        import jax.numpy as jnp

        from mtl_jax.layers.pooling import EXCLUDED

        inside = ((batch.marks == IN_CONTEXT) & batch.mask).reshape(features.shape[0], -1)
        first = jnp.arange(inside.shape[1])[None] == 0
        numbers = jnp.where(inside, inside.cumsum(1), first - 1)
        logits = head(features.reshape(*inside.shape, features.shape[-1])).swapaxes(1, 2)
        return jnp.where(numbers[:, None] >= 0, logits, EXCLUDED), numbers

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        import jax

        assert batch.labels is not None
        logits, numbers = outputs
        return -(jax.nn.log_softmax(logits) * (numbers[:, None] == batch.labels[..., None])).sum(-1).mean(-1)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        """Returns each window's best `span` [B, 2] in numbers, and `scores` [B, 3] of it, none and all."""
        import jax
        import jax.numpy as jnp

        from mtl_jax.layers.pooling import EXCLUDED

        logits, numbers = outputs
        sizes = numbers[:, None] - numbers[:, :, None]  # [B, start, end]
        possible = (numbers[:, :, None] > 0) & (sizes >= 0) & (sizes < self.longest_answer)
        sums = jnp.where(possible, logits[:, 0, :, None] + logits[:, 1, None], EXCLUDED)
        positions = jnp.stack([sums.max(2).argmax(1), sums.max(1).argmax(1)], 1)
        scores = [sums.max((1, 2)), logits[..., 0].sum(1), jax.nn.logsumexp(logits, -1).sum(1)]
        return {
            "span": jnp.take_along_axis(numbers, positions, 1, mode="clip"),
            "scores": jnp.stack(scores, 1),
        }

    def matching_outputs(self, task: "Task", purpose: str, names: Sequence[str]) -> list[int] | None:
        return [0, 1] if purpose == "QuestionAnswering" else None

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        """Takes the best span of all windows, or none if every window holds that likelier (Devlin et al.)."""
        best, of_none, of_all = arrays["scores"].astype(float).T
        ends = arrays["windows"].cumsum()
        spans, confidence = np.zeros((len(ends), 2), int), np.ones(len(ends))
        for example, (begin, end) in enumerate(zip(ends - arrays["windows"], ends, strict=True)):
            row = begin + best[begin:end].argmax()
            if (arrays["span"][row] < 1).any():  # The context is empty.
                continue
            if self.unanswerable and of_none[begin:end].min() > best[row]:
                confidence[example] = np.exp((of_none - of_all)[begin:end].min())
                continue
            first, last = np.sort(arrays["span"][row]) + arrays["first_tokens"][row] - 1
            spans[example] = arrays["offsets"][first, 0], arrays["offsets"][last, 1]
            confidence[example] = np.exp(best[row] - of_all[row])
        return Predictions(spans, confidence=confidence)

    def answers(
        self, task: "Task", examples: "Examples", predictions: Predictions
    ) -> Iterator[dict[str, Any]]:
        for context, (start, end) in zip(examples.seconds or (), predictions.predicted.tolist(), strict=True):
            yield {"text": context[start:end], "start": start, "end": end}

    def confidence(self, task: "Task", predictions: Predictions) -> np.ndarray | None:
        return None if predictions.confidence is None else yes_or_no(predictions.confidence, task.temperature)

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("f1", "exact_match")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        """Returns each question's normalised answers as one string [N]."""
        rows = zip(examples.seconds or (), examples.labels or (), strict=True)
        answers = ([normalised_answer(context[start:end]) for start, end in spans] for context, spans in rows)
        return np.array([BETWEEN_ANSWERS.join(dict.fromkeys(filter(None, each))) for each in answers], str)

    def compared(
        self, task: "Task", labels: Sequence[str], examples: "Examples", predictions: Predictions
    ) -> tuple[np.ndarray, Predictions]:
        texts = [normalised_answer(answer["text"]) for answer in self.answers(task, examples, predictions)]
        confidence = None if predictions.confidence is None else predictions.confidence[:, None]
        return self.gold(labels, examples), Predictions(np.array(texts, str), confidence)

    def right(self, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.array(
            [text in each.split(BETWEEN_ANSWERS) for each, text in zip(gold, predicted, strict=True)]
        )

    def majority(self, task: "Task", gold: np.ndarray) -> np.ndarray | None:
        return np.array("") if self.unanswerable else None

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        return ~self.right(gold, predicted) * (1.0 if confidence is None else confidence)

    def shown(self, labels: Sequence[str], answer: np.ndarray) -> str | float:
        return str(answer) or "(none)"

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        return None
