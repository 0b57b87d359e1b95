"""The interface of an encoder. B rows of L tokens have vectors of width D and states of width W."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import numpy as np

from mtl_jax.config import ModelConfig
from mtl_jax.errors import UserError

AfterLayer = Callable[[jax.Array, int], jax.Array]


class Encoder(nn.Module):
    """Turns the tokens' vectors into states, with a hook by which HTAN and others act between its layers.

    A subclass implements `width`, `depth` and `__call__`. `register_encoder` gives it a name for
    `model.block`.
    """

    # The defaults of `train.learning_rate` and `train.perturbation`.
    learning_rate: ClassVar[float] = 5e-3
    perturbation: ClassVar[float] = 0.15

    @property
    def width(self) -> int:
        """W, the width of a token's state."""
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
        """Returns the tokens' states [B, L, W].

        Args:
            vectors: [B, L, D], padded on the right. Padding must change no real token's state.
            mask: [B, L], true at real tokens.
            segments: [B, L], 1 in the second text of a pair.
            dropout: The dropout rate, which is 0 outside training.
            after_layer: The hook. Layer n must end in `hidden = after_layer(hidden, n)`.
        """
        raise NotImplementedError

    def dropout_key(self, dropout: float) -> jax.Array | None:
        """Returns a new key for dropout, or None at a rate of 0."""
        return self.make_rng("dropout") if dropout else None


class PretrainedEncoder(Encoder):
    """An encoder that comes with weights, a tokenizer and a token table, whose vectors it reads unchanged."""

    learning_rate = 5e-5
    perturbation = 0.0

    @classmethod
    def describe(cls, source: str) -> dict[str, Any]:
        """Returns the sizes of the model in a folder or on the hub, as JSON for the run folder.

        `vocab_size`, `max_positions`, `width`, `layers` and `inner_size` are among them.
        """
        raise NotImplementedError

    @classmethod
    def build(cls, sizes: dict[str, Any], model: ModelConfig) -> Self:
        """Returns the encoder with the sizes that `describe` gave."""
        raise NotImplementedError

    def load(self, source: str) -> tuple[dict[str, Any], np.ndarray]:
        """Returns the encoder's pretrained parameters, and the token table [vocabulary, D]."""
        raise NotImplementedError

    def origins(self) -> tuple[dict[str, Any], Any]:
        """Returns what `load` does, with each array's `Origin` in its place, to write it back."""
        raise UserError(f"{type(self).__name__} cannot be written as a Transformers model. Use --format jax.")

    @property
    def projection_size(self) -> int:
        """The outputs of each layer's `query_key_value`, which `lora` adapts."""
        return 3 * self.width

    def layers_above(self, name: str) -> int:
        """Returns how many layers lie above an entry of its parameters, for `train.layer_decay`."""
        raise NotImplementedError
