"""BERT's head for masked words."""

import flax.linen as nn
import jax

from mtl_jax.layers.transformer import gelu


class WordGuesser(nn.Module):
    """Turns states [..., W] into logits [..., vocabulary]."""

    vocabulary: int

    @nn.compact
    def __call__(self, states: jax.Array) -> jax.Array:
        hidden = nn.LayerNorm(name="norm")(gelu(nn.Dense(states.shape[-1], name="transform")(states)))
        return nn.Dense(self.vocabulary, kernel_init=nn.initializers.normal(0.02), name="words")(hidden)
