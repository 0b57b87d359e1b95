"""What an encoder is. B rows of L tokens have vectors of D units and states of W."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import numpy as np

from mtl_jax.config import ModelConfig

AfterLayer = Callable[[jax.Array, int], jax.Array]


class Encoder(nn.Module):
    """A stack of layers, with one hook by which HTAN and others act between them."""

    # The defaults of `train.learning_rate` and `train.perturbation`.
    learning_rate: ClassVar[float] = 5e-3
    perturbation: ClassVar[float] = 0.15

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def depth(self) -> int:
        """The number of layers, and so of calls to `after_layer`."""
        raise NotImplementedError

    @property
    def looks_ahead(self) -> bool:
        """Whether a token's state depends on the tokens after it."""
        return True

    def __call__(
        self,
        vectors: jax.Array,
        mask: jax.Array,
        segments: jax.Array,
        dropout: float,
        after_layer: AfterLayer,
    ) -> jax.Array:
        """Vectors [B, L, D], with mask and segments [B, L], give states [B, L, W].

        Padding is on the right, and must change no real token's state. `segments` is 1 in the second text
        of a pair. `dropout` is 0 outside training. Layer n ends in `hidden = after_layer(hidden, n)`.
        """
        raise NotImplementedError

    def dropout_key(self, dropout: float) -> jax.Array | None:
        return self.make_rng("dropout") if dropout else None


class PretrainedEncoder(Encoder):
    """It comes with its own tokenizer and token table, and reads that table's vectors as they are."""

    learning_rate = 5e-5
    perturbation = 0.0

    @classmethod
    def describe(cls, source: str) -> dict[str, Any]:
        """Its sizes, as JSON for the run folder.

        `vocab_size`, `max_positions`, `width`, `layers` and `inner_size` are among them.
        """
        raise NotImplementedError

    @classmethod
    def build(cls, sizes: dict[str, Any], model: ModelConfig) -> Self:
        raise NotImplementedError

    def load(self, source: str) -> tuple[dict[str, Any], np.ndarray]:
        """Its parameters, and the token table [vocabulary, D]."""
        raise NotImplementedError

    def layers_above(self, name: str) -> int:
        """How many layers lie above an entry of its parameters, for `train.layer_decay`."""
        raise NotImplementedError
