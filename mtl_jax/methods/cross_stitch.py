"""`cross-stitch` (Misra et al. 2016): an encoder for each of T tasks, mixed after each layer."""

import dataclasses
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.encoders import Encoder
from mtl_jax.methods.base import Method
from mtl_jax.models import HardSharing
from mtl_jax.models.base import Activations
from mtl_jax.models.gate import select_task
from mtl_jax.tasks import Task

_COLUMN = "column"


class Column(nn.Module):
    """One task's encoder. It runs beside the others', and after layer n takes Σj stitches[n, j] · h[j]."""

    encoder: Encoder
    dropout: float

    @nn.compact
    def __call__(
        self, vectors: jax.Array, mask: jax.Array, segments: jax.Array, stitches: jax.Array
    ) -> jax.Array:
        def stitch(hidden: jax.Array, layer: int) -> jax.Array:
            if self.is_initializing():  # One column is initialised at a time.
                return hidden
            weights = jnp.asarray(stitches)[layer, jax.lax.axis_index(_COLUMN)]
            return jnp.tensordot(weights, jax.lax.all_gather(hidden, _COLUMN), 1)

        return self.encoder(vectors, mask, segments, self.dropout, stitch)


class CrossStitchNetwork(HardSharing):
    """Runs every task's `Column` on the batch, and takes the states of the batch's task."""

    own_share: float = 0.9  # Of a task's own encoder in the first mix. The others divide the rest.

    reuses_passes = True

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        tasks = self.main_tasks
        first = jnp.where(jnp.eye(len(tasks)), self.own_share, (1 - self.own_share) / max(len(tasks) - 1, 1))
        stitches = self.param("stitches", lambda key: jnp.tile(first, (self.encoder.depth, 1, 1)))
        column = Column(self.encoder.clone(parent=None), self.dropout if train else 0.0, parent=None)
        inputs = (vectors, batch.mask, segments, stitches)
        states = self.once(batch, _COLUMN, lambda: self.for_each(tasks, _COLUMN, column, *inputs))
        return {"words": select_task(states, batch.task)}

    @property
    def provides(self) -> tuple[str, ...]:
        return ()


@dataclasses.dataclass(frozen=True)
class CrossStitch(Method):
    """Builds a `CrossStitchNetwork`, whose mixes [layers, T, T] start with `own_share` on the diagonal."""

    own_share: Annotated[float, Field(ge=0, le=1)] = 0.9

    takes_pretrained = False
    reads_all_tasks = True

    def model(self, config: Config, **fields: Any) -> CrossStitchNetwork:
        return CrossStitchNetwork(**fields, own_share=self.own_share)
