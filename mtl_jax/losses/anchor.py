"""JMT's successive regularisation (Hashimoto et al. 2017)."""

from typing import Any

import jax
import optax


def anchor_penalty(params: dict[str, Any], anchor: dict[str, Any], delta: jax.Array) -> jax.Array:
    """Returns δ·‖θ - θ'‖² over the entries of `anchor`, with θ' as their values there."""
    moved = optax.tree.sub({name: params[name] for name in anchor}, anchor)
    return delta * optax.tree.norm(moved, squared=True)
