"""The config's optimiser as a chain of Optax transformations, and a user's own."""

import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mtl_jax.config import TrainConfig
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.stacking import StackedParams, TaskStack, entry_of
from mtl_jax.system.collectives import all_sum
from mtl_jax.training.rows import Selection, by_rows, put_back, select

_FINAL_RATE = 0.05  # Of the peak.
# What weight decay shrinks: Flax's kernels, the matrices of LSTMs and generators, and the parser's forms.
_WEIGHT_MATRIX = re.compile(r"kernel|.+_(input|recurrent|readout|form)")


def learning_rates(train: TrainConfig, steps: int) -> np.ndarray:
    """The rate of each step. A step takes its own as an argument, so that none depends on `steps`."""
    assert train.learning_rate is not None
    peak, warmup = train.learning_rate, round(train.warmup * steps)
    falling = max(1, steps - warmup)
    decay = {
        "none": optax.constant_schedule(peak),
        "linear": optax.linear_schedule(peak, _FINAL_RATE * peak, falling),
        "cosine": optax.cosine_decay_schedule(peak, falling, _FINAL_RATE),
    }[train.decay]
    schedule = optax.join_schedules(
        [optax.linear_schedule(peak / (warmup + 1), peak, warmup), decay], [warmup]
    )
    return np.asarray(jax.jit(schedule)(np.arange(steps)), np.float32)


def is_weight_matrix(path: jax.tree_util.KeyPath) -> bool:
    return bool(_WEIGHT_MATRIX.fullmatch(_names(path)[-1]))


class _OnWholeArrays:
    """How gradients reach an optimiser that every device runs in full. `shards.py` has the other way."""

    def sum_gradients(self, gradients: StackedParams) -> StackedParams:
        """Returns the sum of the devices' gradients, in the form that `update` takes."""
        return all_sum(gradients)

    def shard(self, units: StackedParams) -> StackedParams:
        """Returns arrays that every device has whole, in the form that `update` takes."""
        return units

    def norm(self, gradients: StackedParams) -> jax.Array:
        return optax.tree.norm(gradients)


@dataclasses.dataclass(frozen=True)
class Optimizer(_OnWholeArrays):
    """Moves only the units and rows that a step used. Its state is Adam's, by unit."""

    stack: TaskStack
    adam: bool
    weight_decay: float
    clip_norm: float | None
    layer_decay: float = 1.0
    rate_scales: tuple[tuple[str, float], ...] = ()

    def has_rows(self, unit: str) -> bool:
        return unit == EMBEDDING or self.stack.group_of(unit) is not None

    def chain(self, rate: Any) -> optax.GradientTransformation:
        def clip(updates: Any, params: Any) -> Any:
            if not self.clip_norm:
                return updates
            return optax.tree.scale(self.clip_norm / jnp.maximum(self.norm(updates), self.clip_norm), updates)

        def own_rates(updates: Any, params: Any) -> Any:
            return jax.tree.map_with_path(lambda path, update: self._rate_scale(path) * update, updates)

        def matrices(params: Any) -> Any:
            return jax.tree.map_with_path(
                lambda path, _: bool(self.weight_decay) and is_weight_matrix(path), params
            )

        return optax.named_chain(
            ("clip", optax.stateless(clip)),
            ("moments", by_rows(optax.scale_by_adam() if self.adam else optax.identity(), self.has_rows)),
            ("decay", optax.add_decayed_weights(self.weight_decay, matrices)),
            ("own rates", optax.stateless(own_rates)),
            ("rate", optax.scale_by_learning_rate(rate)),
        )

    def init(self, params: StackedParams) -> Any:
        return self.chain(1.0).init(params)["moments"]

    def update(
        self,
        params: StackedParams,
        state: Any,
        selection: Selection,
        gradients: StackedParams,
        rate: jax.Array,
    ) -> tuple[StackedParams, Any]:
        """`gradients` are those of the selection."""
        moved, moments = self.descend(select(params, selection), select(state, selection), gradients, rate)
        return put_back(params, selection, moved), put_back(state, selection, moments)

    def descend(
        self, params: StackedParams, moments: Any, gradients: StackedParams, rate: jax.Array
    ) -> tuple[Any, Any]:
        chain = self.chain(rate)
        before: Any = chain.init(params)  # All but the moments hold nothing.
        updates, after = chain.update(gradients, before | {"moments": moments}, params)
        return optax.apply_updates(params, updates), after["moments"]

    def by_name(self, state: Any, names: list[str]) -> Any:
        """The state as a checkpoint holds it."""
        return self.stack.unstack(state, names)

    def from_names(self, saved: Any, names: list[str]) -> Any:
        return self.stack.stack(saved, names)

    def _rate_scale(self, path: jax.tree_util.KeyPath) -> float:
        names = _names(path)
        scale = dict(self.rate_scales).get(entry_of(names[0]), 1.0)
        return scale * self.layer_decay ** self.stack.model.layers_above(names)


@dataclasses.dataclass(frozen=True)
class CustomOptimizer(_OnWholeArrays):
    """A user's transformation. As in a loop of their own, it sees all parameters by name at every step."""

    stack: TaskStack
    transformation: optax.GradientTransformation
    names: tuple[str, ...]
    frozen: tuple[str, ...]

    def init(self, params: StackedParams) -> Any:
        return self.transformation.init(self.stack.unstack(params, self.names))

    def update(
        self,
        params: StackedParams,
        state: Any,
        selection: Selection,
        gradients: StackedParams,
        rate: jax.Array,
    ) -> tuple[StackedParams, Any]:
        trained = {name: unit for name, unit in params.items() if name not in self.frozen}
        whole = put_back(optax.tree.zeros_like(trained), selection, gradients)
        named = self.stack.unstack(trained, self.names)
        updates, state = self.transformation.update(self.stack.unstack(whole, self.names), state, named)
        moved: Any = optax.apply_updates(named, updates)
        return params | self.stack.stack(moved, self.names), state

    def by_name(self, state: Any, names: list[str]) -> Any:
        return state

    def from_names(self, saved: Any, names: list[str]) -> Any:
        return saved


def _names(path: jax.tree_util.KeyPath) -> list[str]:
    return [jax.tree_util.keystr((key,), simple=True) for key in path]
