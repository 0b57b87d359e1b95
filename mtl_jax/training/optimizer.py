"""Updates that touch only what a step used: some parts, some tasks' rows, some rows of the embedding."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.config import TrainConfig
from mtl_jax.models.network import EMBEDDING, Network
from mtl_jax.models.parts import Params

# The parts that a step uses, each with its rows in use, or None for all of it. Rows are ascending
# and distinct; those past the end are padding.
Selection = Mapping[str, jax.Array | None]

_FINAL_RATE = 0.05


def learning_rate(train: TrainConfig, step: int, steps: int) -> float:
    """For the step that follows `step` finished ones. Computed on the host, so no step holds `steps`."""
    assert train.learning_rate is not None
    warmup = round(train.warmup * steps)
    if step < warmup:
        return train.learning_rate * (step + 1) / (warmup + 1)
    done = (step - warmup) / max(1, steps - warmup)
    left = {"none": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[train.decay]
    return train.learning_rate * (_FINAL_RATE + (1 - _FINAL_RATE) * left)


def select(tree: Params, selection: Selection) -> Params:
    def take(part: Any, rows: jax.Array | None) -> Any:
        return part if rows is None else jax.tree.map(lambda stack: stack.at[rows].get(mode="clip"), part)

    return {name: take(tree[name], rows) for name, rows in selection.items()}


def put_back(tree: Params, selection: Selection, selected: Params) -> Params:
    def put(part: Any, rows: jax.Array | None, new: Any) -> Any:
        if rows is None:
            return new
        return jax.tree.map(lambda stack, values: stack.at[rows].set(values, mode="drop"), part, new)

    return tree | {name: put(tree[name], rows, selected[name]) for name, rows in selection.items()}


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Every part, and every row that can sit a step out, has a state and a step count of its own."""

    network: Network
    adam: bool
    weight_decay: float
    clip_norm: float | None

    @classmethod
    def from_config(cls, network: Network, train: TrainConfig) -> "Optimizer":
        return cls(network, train.optimizer == "adam", train.weight_decay, train.clip_norm)

    def init(self, params: Params) -> Params:
        frozen = () if self.network.model.train_vectors else (EMBEDDING,)
        return {name: self._rule(name).init(part) for name, part in params.items() if name not in frozen}

    def update(
        self, params: Params, state: Params, gradients: Params, rate: jax.Array
    ) -> tuple[Params, Params]:
        """All three hold the selected parts and rows only."""
        if self.clip_norm is not None:
            gradients, _ = optax.clip_by_global_norm(self.clip_norm).update(gradients, optax.EmptyState())
        new_params, new_state = {}, {}
        for name, gradient in gradients.items():
            scale = 1.0 if name == EMBEDDING else self.network.parts[name].learning_rate_scale
            direction, new_state[name] = self._rule(name).update(gradient, state[name], params[name])
            new_params[name] = optax.tree.add_scale(params[name], -rate * scale, direction)
        return new_params, new_state

    def _rule(self, name: str) -> Any:
        rule = optax.scale_by_adam() if self.adam else optax.identity()
        if self.weight_decay:
            matrices = optax.add_decayed_weights(
                self.weight_decay, lambda params: jax.tree.map(lambda array: jnp.ndim(array) == 2, params)
            )
            rule = optax.chain(rule, matrices)
        if name == EMBEDDING or self.network.parts[name].copies:
            return optax.GradientTransformation(jax.vmap(rule.init), jax.vmap(rule.update))
        return rule
