"""Tagging whose answers are chosen for a whole text together, so that they always form valid spans."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.base import Arrays, Predictions
from mtl_jax.kinds.tagging import Tagging
from mtl_jax.kinds.tags import allowed_moves, marks_spans, with_beginnings

if TYPE_CHECKING:
    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.layers.crf import Chain
    from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_WORDS_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class SequenceTagging(Tagging):
    """Learns each word's tag by a softmax, and answers with the likeliest valid sequence of tags."""

    tags: tuple[str, ...] = ()  # The task's labels.

    pads = False
    reads_starts = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        """Returns the tags, reading a span's opening `I-` as `B-`, which is what a valid sequence has."""
        sentences = list(labels)
        spans = marks_spans(set(super().classes(sentences)))
        return super().classes(map(with_beginnings, sentences) if spans else sentences)

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        pairs = zip(itertools.chain.from_iterable(labels), self.classes(labels), strict=True)
        if mended := [(given, read) for given, read in pairs if given != read]:
            logger.warning(
                f"{task.name}: {len(mended):,} training spans begin with a tag such as {mended[0][0]}. "
                f"The model learns, predicts and scores that as {mended[0][1]}, which marks the same span."
            )
        return super().describe(task, labels, settings)

    def chain(self, outputs: Any) -> "Chain":
        """Returns the distribution over tag paths that the head's outputs stand for."""
        from mtl_jax.layers.crf import constrained_chain

        return constrained_chain(outputs, np.array(allowed_moves(self.tags)))

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        """Returns the best tags, with the scores that `join_windows` needs to choose them again."""
        import jax.numpy as jnp

        from mtl_jax.layers.crf import best_path_and_confidence

        assert batch.starts is not None
        chain = self.chain(outputs)
        tags, confidence = best_path_and_confidence(chain, batch.starts)
        transitions = jnp.broadcast_to(chain.transitions, (batch.starts.shape[0], *chain.transitions.shape))
        return {"tags": tags, "confidence": confidence, "scores": chain.scores, "transitions": transitions}

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        return {"tags": arrays["tags"]}

    def at_words(self, arrays: Arrays, starts: np.ndarray) -> Arrays:
        return arrays | {name: arrays[name][starts] for name in ("tags", "confidence", "scores")}

    def join_windows(self, task: "Task", windows: Sequence[Arrays]) -> Arrays:
        """Returns the best path through the whole text, so that a span may cross between windows."""
        if len(windows) == 1:
            return {name: windows[0][name] for name in ("tags", "confidence")}
        scores = np.concatenate([window["scores"] for window in windows])
        return self._best_paths(scores, windows[0]["transitions"], np.array([len(scores)]))

    def mean_of(self, task: "Task", members: Sequence[Predictions]) -> Predictions | None:
        """Returns for each stretch of words the tags in which the members together are the most confident.

        A stretch ends where no member's span goes on, so the result is valid too.
        """
        tags = np.stack([member.predicted for member in members])  # [members, N]
        confidence = np.stack([np.asarray(member.confidence) for member in members])
        may_open = np.array(allowed_moves(self.tags))[-1, :-1]
        starts = may_open[tags].all(0)
        firsts, stretch, words = np.flatnonzero(starts), starts.cumsum() - 1, np.arange(len(starts))
        agree = np.logical_and.reduceat(tags[:, None] == tags[None], firsts, axis=-1)
        votes = (agree * np.multiply.reduceat(confidence, firsts, axis=-1)[None]).sum(1)
        chosen = votes.argmax(0)[stretch]
        share = (agree[chosen, :, stretch] * confidence.T).mean(1)
        return Predictions(tags[chosen, words], confidence=share)

    def linear_predictions(self, task: "Task", scores: np.ndarray, examples: "Examples") -> Predictions:
        lengths = np.array([len(words) for words in examples.texts])
        return self.decode(task, self._best_paths(scores, self.chain(scores).transitions, lengths))

    def _best_paths(self, scores: np.ndarray, transitions: Any, lengths: np.ndarray) -> Arrays:
        """Returns `tags` and `confidence` [words], from the scores [words, K] of texts of these lengths."""
        from mtl_jax.layers.crf import Chain, best_path_and_confidence

        allowed: Any = np.array(allowed_moves(self.tags))
        tags, confidence = np.zeros(len(scores), np.int32), np.zeros(len(scores), np.float32)
        begins = np.cumsum(lengths) - lengths
        padded = 4 ** np.ceil(np.log2(np.maximum(lengths, 16)) / 2).astype(int)  # Few shapes to compile.
        for length in np.unique(padded).tolist():
            texts, rows = np.flatnonzero(padded == length), max(_WORDS_AT_ONCE // length, 1)
            for chosen in np.split(texts, range(rows, len(texts), rows)):
                counts, firsts = (
                    np.pad(array[chosen], (0, rows - len(chosen))) for array in (lengths, begins)
                )
                mask = np.arange(length) < counts[:, None]
                words: Any = (firsts[:, None] + np.arange(length)) * mask
                best = best_path_and_confidence(Chain(scores[words], transitions, allowed), mask)
                tags[words[mask]], confidence[words[mask]] = (np.asarray(array)[mask] for array in best)
        return {"tags": tags, "confidence": confidence}
