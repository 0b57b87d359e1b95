"""JMT's successive regularisation (Hashimoto et al. 2017): a stage holds the levels below it in place."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import optax

from mtl_jax.data.batches.groups import Group
from mtl_jax.models.network import EMBEDDING, Network
from mtl_jax.models.parts import Params


def anchored_parts(network: Network, below: float = float("inf")) -> list[str]:
    levels = {name: part.level for name, part in network.parts.items()}
    levels |= {EMBEDDING: 0} if network.model.train_vectors else {}
    return [name for name, level in levels.items() if level is not None and level < below]


def snapshot(network: Network, params: Params) -> Params:
    """θ', taken as a stage begins."""
    return {name: jax.tree.map(jnp.copy, params[name]) for name in anchored_parts(network)}


def held_parts(network: Network, groups: Iterable[Group]) -> list[str]:
    (group,) = groups  # A JMT step has one task.
    return anchored_parts(network, group.level or float("inf"))


def anchor_penalty(params: Params, anchor: Params, strength: jax.Array) -> jax.Array:
    """δ·‖θ - θ'‖² over the parts in `anchor`."""
    moved = optax.tree.sub({name: params[name] for name in anchor}, anchor)
    return strength * optax.tree.norm(moved, squared=True)
