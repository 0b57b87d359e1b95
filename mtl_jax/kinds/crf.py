"""Tagging with `head=crf`, which also learns how likely each tag is to follow each other."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.sequences import SequenceTagging
from mtl_jax.kinds.tags import allowed_moves

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.data.batches import Batch
    from mtl_jax.layers.crf import Chain
    from mtl_jax.tasks import Task


class CRFTagging(SequenceTagging):
    """Tags words with a linear-chain conditional random field."""

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        from mtl_jax.layers.crf import CRF

        return CRF(tuple(map(tuple, allowed_moves(labels))))

    def head_params(self, task: "Task", dense: dict[str, np.ndarray]) -> dict[str, Any]:
        return {"scores": dense, "transitions": np.zeros((len(task.labels),) * 2, np.float32)}

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        from mtl_jax.layers.crf import word_losses

        assert batch.starts is not None
        assert batch.labels is not None
        return word_losses(outputs.scores, outputs.transitions, batch.starts, batch.labels)

    def chain(self, outputs: Any) -> "Chain":
        return outputs
