"""The cumulative link model of ordered classes (McCullagh 1980)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

_USUAL_GAP = 2.0  # Between two thresholds at the start, in logits.


class CumulativeLogit(nn.Module):
    """Turns features [B, W] into log-probabilities [B, classes], by one score and ordered thresholds.

    P(class > k) = sigmoid(score - threshold k).
    """

    classes: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        score = nn.Dense(1, kernel_init=nn.initializers.normal(0.02), name="score")(features)  # [B, 1]
        # The first entry is no gap. It keeps the parameter from being empty for two classes.
        gaps = _USUAL_GAP * jnp.exp(self.param("gaps", nn.initializers.zeros, (self.classes - 1,)))[1:]
        thresholds = jnp.pad(gaps.cumsum(), (1, 0)) - gaps.sum() / 2
        above = score - thresholds[None]  # [B, classes - 1]
        # sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)), which does not cancel.
        at_least = jnp.pad(nn.log_sigmoid(above), [(0, 0), (1, 0)])
        at_most = jnp.pad(nn.log_sigmoid(-above), [(0, 0), (0, 1)])
        return at_least + at_most + jnp.pad(jnp.log(-jnp.expm1(-gaps)), 1)[None]
