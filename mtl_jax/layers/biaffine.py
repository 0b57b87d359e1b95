"""The biaffine dependency scorer of Dozat and Manning (2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.layers.pooling import EXCLUDED


class Biaffine(nn.Module):
    """Scores heads and relations. Head 0 is the root, and head n is position n - 1."""

    relations: int
    arc_size: int = 100
    relation_size: int = 50

    @nn.compact
    def __call__(self, states: jax.Array, heads: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """States [B, L, W] give arc logits [B, L, L + 1], and relations.

        With `heads` [B, L] those are the logits of these arcs, [B, L, R]. Without, they are the best
        relation of every possible arc, [B, L, L + 1].
        """
        rows, _, width = states.shape
        root = self.param("root", nn.initializers.normal(0.1), (1, 1, width))
        candidates = jnp.concatenate([jnp.broadcast_to(root, (rows, 1, width)), states], axis=1)

        def view(name: str, inputs: jax.Array, size: int) -> jax.Array:
            hidden = nn.leaky_relu(nn.Dense(size, name=name)(inputs), 0.1)
            return jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)  # 1 gives the biases.

        small = nn.initializers.normal(0.02)
        arc_form = self.param("arc_form", small, (self.arc_size + 1, self.arc_size + 1))
        size = self.relation_size + 1
        relation_form = self.param("relation_form", small, (size, self.relations, size))
        dependents = view("arc_dependent", states, self.arc_size) @ arc_form
        arcs = jnp.einsum("bia,bja->bij", dependents, view("arc_head", candidates, self.arc_size))

        dependents = view("relation_dependent", states, self.relation_size)
        dependents = jnp.einsum("bia,arc->birc", dependents, relation_form)
        governors = view("relation_head", candidates, self.relation_size)
        if heads is not None:
            chosen = jnp.take_along_axis(governors, heads[..., None], axis=1)
            return arcs, (dependents * chosen[:, :, None]).sum(-1)
        # A row at a time, since the logits of all arcs take L * L * R numbers.
        best = jax.lax.map(lambda row: jnp.einsum("irc,jc->ijr", *row).argmax(-1), (dependents, governors))
        return arcs, best


def possible_arcs(arcs: jax.Array, starts: jax.Array) -> jax.Array:
    """Returns arc logits [B, L, L + 1] without arcs to a word itself, or to a token that starts no word."""
    length = arcs.shape[1]
    candidates = jnp.pad(starts, ((0, 0), (1, 0)), constant_values=True)  # [B, L + 1]
    itself = jnp.arange(length)[:, None] + 1 == jnp.arange(length + 1)[None]
    return jnp.where(candidates[:, None] & ~itself[None], arcs, EXCLUDED)
