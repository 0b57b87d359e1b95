"""Mechanism D, orthogonality: shared and private states are pushed to hold different things."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.losses.base import Regulariser, Term, Terms, over_rows
from mtl_jax.models import Output


def raw_overlap(shared: jax.Array, private: jax.Array) -> jax.Array:
    """Returns ‖SᵀP‖² of each sentence [...], from states [..., L, W] that are zero at padding."""
    return (jnp.einsum("...ls,...lp->...sp", shared, private) ** 2).sum((-2, -1))


def overlap(shared: jax.Array, private: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `raw_overlap` of unit-length states over the token count squared, which lies in [0, 1]."""

    def normalised(states: jax.Array) -> jax.Array:
        return states * jax.lax.rsqrt((states**2).sum(-1, keepdims=True) + 1e-12)

    return raw_overlap(normalised(shared), normalised(private)) / jnp.maximum(mask.sum(-1), 1) ** 2


@dataclasses.dataclass(frozen=True)
class Orthogonality(Regulariser):
    """Penalises the overlap of the private states with each shared layer's. `raw` is the paper's formula."""

    weight: float
    raw: bool = False

    needs = ("shared", "private")

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        layers, private = output.activations["shared"], output.activations["private"]
        overlaps = jnp.stack([overlap(shared, private, batch.mask) for shared in layers])
        loss = normalised = over_rows(overlaps.sum(0), batch)
        if self.raw:
            loss = over_rows(jnp.stack([raw_overlap(shared, private) for shared in layers]).sum(0), batch)
        return {"orthogonality": Term(loss, self.weight), "overlap": Term(normalised / len(layers))}


def from_config(config: Config) -> Orthogonality:
    raw, weight = config.orthogonality.form == "raw", config.orthogonality.weight
    return Orthogonality((0.01 if raw else 0.1) if weight is None else weight, raw)
