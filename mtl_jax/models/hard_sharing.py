"""One encoder for all tasks, which differ only in their heads. See `base.py` for the shapes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.data.tokens.marks import MARKS, SECOND_TEXT
from mtl_jax.encoders import Encoder, PretrainedEncoder
from mtl_jax.encoders.base import AfterLayer
from mtl_jax.encoders.lstm import LSTMEncoder
from mtl_jax.layers.hooks import Hook, PureHook
from mtl_jax.layers.pooling import last_state, mean_max_pool
from mtl_jax.layers.transformer import gelu
from mtl_jax.models.base import EMBEDDING, Activations, MultiTaskModel
from mtl_jax.tasks import Task

ENCODER = "encoder"
_ACTIVATIONS: dict[str, Any] = {"tanh": jnp.tanh, "relu": nn.relu, "gelu": gelu}


class HardSharing(MultiTaskModel):
    """One shared encoder under a head for each task. On a pretrained encoder this is MT-DNN.

    A pair is one sequence, with `marks` 1 in its second text. To change what the encoder computes, a subclass
    overrides `states`.

    Attributes:
        encoder: The shared layers. By default two BiLSTMs.
    """

    # A plain default would be a callable class attribute, which Flax's NNX bridge takes for a method.
    encoder: Encoder = dataclasses.field(default_factory=lambda: LSTMEncoder(parent=None))

    reuses_passes = True

    def encode(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> Activations:
        segments = (batch.marks % MARKS == SECOND_TEXT).astype(jnp.int32)
        if not isinstance(self.encoder, PretrainedEncoder):
            vectors = self.add_marks(vectors, batch, task, train)
            if task.pair:
                layer = nn.Dense(
                    self.embedding_size, False, kernel_init=nn.initializers.normal(0.3), name="in_both"
                )
                vectors += layer(_in_both_texts(batch, self.encoder.looks_ahead)[..., None])
        activations = self.states(vectors, segments, batch, task, train)
        return activations | {"pooled": self._pooled(activations["words"], batch.mask, task)}

    def _pooled(self, words: jax.Array, mask: jax.Array, task: Task) -> jax.Array:
        """Returns [B, 2W]. A decoder and a checkpoint's head have one token's state, and the mean."""
        pooled = mean_max_pool(words, mask)
        decoder = isinstance(self.encoder, PretrainedEncoder) and not self.encoder.looks_ahead
        if not (decoder or task.pretrained_head):
            return pooled
        return jnp.concatenate(
            [last_state(words, mask) if decoder else words[:, 0], pooled[:, : self.width]], -1
        )

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        if task.pretrained_head:
            features = features[..., : self.width]
        if activation := _ACTIVATIONS.get(task.pretrained_head or ""):
            features = activation(self.own(task, "pooler", nn.Dense(self.width, parent=None))(features))
        return super().head(features, batch, task)

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        """Returns the tokens' states `words` [B, L, W], and the activations that the model `provides`.

        `vectors` are [B, L, embedding size], and `segments` [B, L] is 1 in a pair's second text.
        """
        pure = type(self).states is HardSharing.states  # A subclass may intercept the layers by their names.
        return self.once(
            batch,
            ENCODER,
            lambda: self.run_encoder(vectors, segments, batch, train, lambda hidden, _: hidden, pure),
        )

    def run_encoder(
        self,
        vectors: jax.Array,
        segments: jax.Array,
        batch: Batch,
        train: bool,
        after_layer: AfterLayer,
        pure: bool = False,
    ) -> Activations:
        """Runs the encoder, and replaces the states after layer n with `after_layer(hidden, n)`.

        Returns the last states [B, L, W] as `words`, and those after each layer as `shared`. With `pure`, the
        encoder may scan its layers: see `PureHook`.
        """
        hook = (PureHook if pure else Hook)(after_layer)
        words = self.encoder(vectors, batch.mask, segments, self.dropout if train else 0.0, hook)
        return {"words": words, "shared": tuple(hook.states)}

    @property
    def width(self) -> int:
        return self.encoder.width

    @property
    def provides(self) -> tuple[str, ...]:
        return ("shared",)

    @nn.nowrap
    def layers_above(self, path: Sequence[str]) -> int:
        if not isinstance(self.encoder, PretrainedEncoder) or path[0] not in (EMBEDDING, ENCODER):
            return 0
        return self.encoder.depth if path[0] == EMBEDDING else self.encoder.layers_above(path[1])

    @nn.nowrap
    def layer_of(self, path: Sequence[str]) -> int | None:
        if path[0] != ENCODER or len(path) < 2:
            return 0 if path[0] == "in_both" else super().layer_of(path)
        if isinstance(self.encoder, PretrainedEncoder):
            return self.encoder.depth - self.encoder.layers_above(path[1])
        number = path[1].rpartition("_")[2]
        return int(number) + 1 if number.isdecimal() else 0


def _in_both_texts(batch: Batch, looks_ahead: bool) -> jax.Array:
    """Returns [B, L], which is 1 where a pair's other text has the same token."""
    tokens, second = jnp.asarray(batch.tokens), jnp.asarray(batch.marks) % MARKS == SECOND_TEXT
    same = (tokens[:, :, None] == tokens[:, None]) & (second[:, :, None] != second[:, None])
    matched = (same & batch.mask[:, None]).any(-1)
    return (matched if looks_ahead else matched & second).astype(jnp.float32)
