"""Tagging with `head=crf`: a text's tags are chosen together, and always form valid spans."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.base import Arrays
from mtl_jax.kinds.tagging import Tagging
from mtl_jax.kinds.tags import allowed_moves, marks_spans, with_beginnings

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


class CRFTagging(Tagging):
    """Tags words with a linear-chain conditional random field."""

    pads = False
    reads_starts = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        """Returns the tags, reading a span's opening `I-` as `B-`, since the CRF could never predict it."""
        sentences = list(labels)
        spans = marks_spans(set(super().classes(sentences)))
        return super().classes(map(with_beginnings, sentences) if spans else sentences)

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        pairs = zip(itertools.chain.from_iterable(labels), self.classes(labels), strict=True)
        if mended := [(given, read) for given, read in pairs if given != read]:
            logger.warning(
                f"{task.name}: {len(mended):,} training spans begin with a tag such as {mended[0][0]}. "
                f"The CRF learns, predicts and scores that as {mended[0][1]}, which marks the same span."
            )
        return super().describe(task, labels, settings)

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        from mtl_jax.layers.crf import CRF

        return CRF(tuple(map(tuple, allowed_moves(labels))))

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        from mtl_jax.layers.crf import word_losses

        assert batch.starts is not None
        assert batch.labels is not None
        return word_losses(outputs.scores, outputs.transitions, batch.starts, batch.labels)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        """Returns the best tags, with the scores that `join_windows` needs to choose them again."""
        import jax.numpy as jnp

        from mtl_jax.layers.crf import best_path_and_confidence

        assert batch.starts is not None
        tags, confidence = best_path_and_confidence(outputs, batch.starts)
        transitions = jnp.broadcast_to(
            outputs.transitions, (batch.starts.shape[0], *outputs.transitions.shape)
        )
        return {
            "tags": tags,
            "confidence": confidence,
            "scores": outputs.scores,
            "transitions": transitions,
        }

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        return {"tags": arrays["tags"]}

    def at_words(self, arrays: Arrays, starts: np.ndarray) -> Arrays:
        return arrays | {name: arrays[name][starts] for name in ("tags", "confidence", "scores")}

    def join_windows(self, task: "Task", windows: Sequence[Arrays]) -> Arrays:
        """Returns the best path through the whole text, so that a span may cross between windows."""
        from mtl_jax.layers.crf import Chain, best_path_and_confidence

        if len(windows) == 1:
            return {name: windows[0][name] for name in ("tags", "confidence")}
        scores = np.concatenate([window["scores"] for window in windows])
        words = len(scores)
        length = next(4**n for n in itertools.count(4) if 4**n >= words)  # Few lengths, so few compilations.
        padded: Any = np.pad(scores, [(0, length - words), (0, 0)])[None]
        allowed: Any = np.array(allowed_moves(task.labels))
        chain = Chain(padded, windows[0]["transitions"], allowed)
        tags, confidence = map(np.asarray, best_path_and_confidence(chain, np.arange(length)[None] < words))
        return {"tags": tags[0, :words], "confidence": confidence[0, :words]}
