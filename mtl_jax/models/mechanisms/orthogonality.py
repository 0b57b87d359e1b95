"""D: orthogonality. Shared and private states are pushed to hold different things."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.models.mechanisms.base import Mechanism
from mtl_jax.models.parts import Features, Params, Term, Terms
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.towers import TowerNetwork


@dataclasses.dataclass(frozen=True)
class Orthogonality(Mechanism):
    shared_layers = 1
    weight: float
    raw: bool

    @classmethod
    def build(cls, config: Config, tasks: Sequence[Task]) -> Self:
        raw, weight = config.orthogonality.form == "raw", config.orthogonality.weight
        return cls((0.01 if raw else 0.1) if weight is None else weight, raw)

    def terms(
        self, network: "TowerNetwork", params: Params, group: Group, batch: Batch, features: Features
    ) -> Terms:
        private = features.private
        assert private is not None

        def over_rows(by_layer: list[jax.Array]) -> jax.Array:
            return (jnp.stack(by_layer).sum(0).mean(-1) * batch.share).sum(1)

        normalised = over_rows([overlap(shared, private, batch.mask) for shared in features.shared])
        loss = over_rows([raw_overlap(s, private) for s in features.shared]) if self.raw else normalised
        return {"orthogonality": Term(loss, self.weight), "overlap": Term(normalised / len(features.shared))}


def raw_overlap(shared: jax.Array, private: jax.Array) -> jax.Array:
    """‖SᵀP‖² of each sentence: states [..., L, W] that are zero at padding give [...]."""
    return (jnp.einsum("...ls,...lp->...sp", shared, private) ** 2).sum((-2, -1))


def overlap(shared: jax.Array, private: jax.Array, mask: jax.Array) -> jax.Array:
    """The same for rows of unit length, over the token count squared: between 0 and 1."""

    def unit(states: jax.Array) -> jax.Array:
        return states * jax.lax.rsqrt((states**2).sum(-1, keepdims=True) + 1e-12)

    return raw_overlap(unit(shared), unit(private)) / jnp.maximum(mask.sum(-1), 1) ** 2
