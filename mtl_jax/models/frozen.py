"""A sentence encoder that is never trained, under a linear head for each task."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.kinds import kind_of
from mtl_jax.layers.pooling import last_state, mean_max_pool
from mtl_jax.models.base import EMBEDDING, HEAD, Activations
from mtl_jax.models.hard_sharing import ENCODER, HardSharing
from mtl_jax.models.windows import mean_of_windows
from mtl_jax.tasks import Task


class FrozenEncoder(HardSharing):
    """A frozen sentence encoder under linear heads.

    Its activation `pooled` is the sentence's vector [B, W], or `pair_features` [B, 4W].

    Attributes:
        pooling: How the last layer's states become one vector: `mean`, `max`, `cls` or `lasttoken`.
        dense: The layers that follow: each one's outputs, whether it has a bias, and whether it has a tanh.
        normalise: Whether that vector is scaled to unit length.
        lower_layer: A share of the depth. That layer's states and their mean are then appended to the last
            layer's, since they know more about the words themselves.
    """

    pooling: str = "mean"
    normalise: bool = True
    lower_layer: float | None = None
    dense: tuple[tuple[int, bool, bool], ...] = ()

    joins_pairs = False
    reuses_passes = True

    @property
    def width(self) -> int:
        return self.encoder.width * (2 if self.lower_layer else 1)

    @property
    def vector_size(self) -> int:
        """The width of a text's vector."""
        return self.width + (self.dense[-1][0] - self.encoder.width if self.dense else 0)

    def encode(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> Activations:
        mask = batch.mask.reshape(-1, batch.mask.shape[-1])  # A pair's texts are rows of their own.
        words, pooled = self.once(batch, ENCODER, lambda: self._read(vectors.reshape(*mask.shape, -1), mask))
        if task.pair:
            pooled = pair_features(*pooled.reshape(-1, 2, self.vector_size).swapaxes(0, 1))
        return {"words": words, "pooled": pooled}

    @nn.nowrap
    def pool_windows(self, pooled: jax.Array, shares: jax.Array, task: Task) -> jax.Array:
        """Returns the features of whole texts, each of whose vectors is the mean of its windows'."""
        mean = mean_of_windows(pooled, shares)
        if not task.pair:
            return self.normalised(mean)
        return pair_features(*map(self.normalised, jnp.split(mean, 4, axis=-1)[:2]))

    @nn.nowrap
    def normalised(self, vectors: Any) -> Any:
        """Returns JAX's or NumPy's vectors [..., W] at unit length, if the encoder's settings ask for it."""
        return unit_length(vectors) if self.normalise else vectors

    def vectors(self, tokens: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the tokens' states [B, L, W] and the texts' vectors [B, W], from tokens and mask [B, L]."""
        return self._read(jnp.asarray(self.get_variable("params", EMBEDDING))[tokens], mask)

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        kind = kind_of(task)
        outputs = kind.outputs(self.own(task, HEAD, nn.Dense(max(len(task.labels), 1))), features, batch)
        return outputs, None if batch.labels is None else kind.losses(outputs, batch)

    def _read(self, vectors: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        layers = []

        def keep(hidden: jax.Array, _: int) -> jax.Array:
            layers.append(hidden)
            return hidden

        words = self.encoder(vectors, mask, jnp.zeros(mask.shape, jnp.int32), 0.0, keep)
        pooled = pool(words, mask, self.pooling)
        for number, (size, bias, tanh) in enumerate(self.dense):
            name = f"dense_{number}"
            assert self.scope
            scope = self.scope.push(name, reuse=True)
            layer = nn.Dense(size, bias, parent=None).clone(parent=scope, name=name)
            pooled = jnp.tanh(layer(pooled)) if tanh else layer(pooled)
        if self.lower_layer:
            lower = layers[max(round(self.lower_layer * len(layers)), 1) - 1]
            words = jnp.concatenate([words, lower], -1)
            pooled = jnp.concatenate([unit_length(pooled), unit_length(pool(lower, mask, "mean"))], -1)
        return words, self.normalised(pooled)


def pool(words: jax.Array, mask: jax.Array, pooling: str) -> jax.Array:
    """Returns each text's vector [B, W], from its tokens' states [B, L, W]."""
    mean, largest = jnp.split(mean_max_pool(words, mask), 2, axis=-1)
    return {"mean": mean, "max": largest, "cls": words[:, 0], "lasttoken": last_state(words, mask)}[pooling]


def unit_length(vectors: Any) -> Any:
    """Returns JAX's or NumPy's vectors [..., W] at unit length."""
    numpy = vectors.__array_namespace__()
    return vectors / numpy.maximum(numpy.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def pair_features(first: Any, second: Any) -> Any:
    """Returns [a; b; |a - b|; a * b] of two vectors [..., W], as JAX's or NumPy's arrays."""
    return first.__array_namespace__().concat([first, second, abs(first - second), first * second], axis=-1)
