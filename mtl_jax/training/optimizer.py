"""Updates the parameters, with the config's optimiser or with a user's Optax transformation."""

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
from mtl_jax.training.optimizers import build_optimizer
from mtl_jax.training.rows import Selection, by_rows, put_back, select

_FINAL_RATE = 0.05  # Of the peak.
# What weight decay shrinks: Flax's kernels, the matrices of LSTMs and generators, and the parser's forms.
_WEIGHT_MATRIX = re.compile(r"kernel|.+_(input|recurrent|readout|form)")


def learning_rates(train: TrainConfig, steps: int) -> np.ndarray:
    """Returns each step's learning rate.

    A step takes its rate as an input, so that its program does not depend on `steps`.
    """
    assert train.learning_rate is not None
    peak, warmup = train.learning_rate, round(train.warmup * steps)
    step = np.arange(steps)
    fallen = (step - warmup) / max(1, steps - warmup)
    share = {"none": 1, "linear": 1 - fallen, "cosine": (1 + np.cos(np.pi * fallen)) / 2}[train.decay]
    rising = (step + 1) / (warmup + 1)
    return (peak * np.where(step < warmup, rising, _FINAL_RATE + (1 - _FINAL_RATE) * share)).astype(
        np.float32
    )


def is_weight_matrix(path: jax.tree_util.KeyPath) -> bool:
    """Returns whether weight decay shrinks the parameter at `path`."""
    return bool(_WEIGHT_MATRIX.fullmatch(_names(path)[-1]))


class _OnWholeArrays:
    """The hooks of an optimiser that every device runs in full. `ShardedOptimizer` overrides them."""

    def sum_gradients(self, gradients: StackedParams) -> StackedParams:
        """Returns the sum of the devices' gradients, in the form that `update` takes."""
        return all_sum(gradients)

    def shard(self, arrays: StackedParams) -> StackedParams:
        """Returns arrays that every device has whole, in the form that `update` takes."""
        return arrays

    def gather(self, shards: StackedParams, like: StackedParams) -> StackedParams:
        """Undoes `shard`, and returns arrays with the shapes of `like`."""
        return shards

    def norm(self, gradients: StackedParams) -> jax.Array:
        return optax.tree.norm(gradients)


@dataclasses.dataclass(frozen=True)
class Optimizer(_OnWholeArrays):
    """Adam or plain descent, which moves only the parameters and rows that a step reads."""

    stack: TaskStack
    adam: bool
    weight_decay: float
    clip_norm: float | None
    layer_decay: float = 1.0
    rate_scales: tuple[tuple[str, float], ...] = ()

    def has_rows(self, name: str) -> bool:
        """Returns whether a step may read only some rows of a parameter: the embedding, or a stack."""
        return name == EMBEDDING or self.stack.group_of(name) is not None

    @property
    def moments(self) -> optax.GradientTransformation:
        """The Optax transformation that turns clipped gradients into the direction of a step."""
        return by_rows(optax.scale_by_adam() if self.adam else optax.identity(), self.has_rows)

    def init(self, params: StackedParams) -> Any:
        return self.moments.init(self.shard(params))

    def update(
        self,
        params: StackedParams,
        state: Any,
        selection: Selection,
        gradients: StackedParams,
        rate: jax.Array,
    ) -> tuple[StackedParams, Any]:
        """Returns all parameters and moments after one step down `gradients`, which are the selection's."""
        gradients = self.clipped(gradients)
        directions: Any
        directions, moments = self.moments.update(gradients, select(state, selection))

        def moved(path: jax.tree_util.KeyPath, value: jax.Array, direction: jax.Array) -> jax.Array:
            if self.weight_decay and is_weight_matrix(path):
                direction += self.weight_decay * value
            return value - rate * self.rate_scale(path) * direction

        selected = select(params, selection)
        selected = jax.tree.map_with_path(moved, selected, self.gather(directions, selected))
        return put_back(params, selection, selected), put_back(state, selection, moments)

    def by_name(self, state: Any, names: list[str]) -> Any:
        """Returns the state as a checkpoint holds it, with each task's moments under its name."""
        return self.stack.unstack(state, names)

    def from_names(self, saved: Any, names: list[str]) -> Any:
        """Undoes `by_name`."""
        return self.stack.stack(saved, names)

    def clipped(self, gradients: StackedParams) -> StackedParams:
        """Returns the gradients, scaled down to a norm of at most `clip_norm`."""
        if not self.clip_norm:
            return gradients
        return optax.tree.scale(self.clip_norm / jnp.maximum(self.norm(gradients), self.clip_norm), gradients)

    def rate_scale(self, path: jax.tree_util.KeyPath) -> float:
        """Returns the factor on the learning rate of the stacked parameter at `path`."""
        names = _names(path)
        scale = dict(self.rate_scales).get(entry_of(names[0]), 1.0)
        return scale * self.layer_decay ** self.stack.model.layers_above(names)


@dataclasses.dataclass(frozen=True)
class NamedOptimizer:
    """An optimiser from the registry, under the config's rates, clipping and weight decay."""

    name: str
    options: tuple[tuple[str, Any], ...]
    settings: Optimizer

    def at(self, rate: Any) -> optax.GradientTransformation:
        return build_optimizer(self.name, dict(self.options), rate)

    def adjusted(self, updates: StackedParams, params: StackedParams, rate: jax.Array) -> StackedParams:
        """Returns its updates with the weight decay added, and each scaled by its parameter's factor."""

        def adjust(path: jax.tree_util.KeyPath, update: jax.Array, value: jax.Array) -> jax.Array:
            if self.settings.weight_decay and is_weight_matrix(path):
                update -= rate * self.settings.weight_decay * value
            return self.settings.rate_scale(path) * update

        return jax.tree.map_with_path(adjust, updates, params)


@dataclasses.dataclass(frozen=True)
class DenseOptimizer(_OnWholeArrays):
    """Runs an Optax transformation: one that the config names, or one that was given in Python.

    As in a user's own loop, it sees all trained parameters, unstacked, at every step.
    """

    stack: TaskStack
    source: optax.GradientTransformation | NamedOptimizer
    names: tuple[str, ...]
    frozen: tuple[str, ...]

    def init(self, params: StackedParams) -> Any:
        transformation = self.source.at(1.0) if isinstance(self.source, NamedOptimizer) else self.source
        return transformation.init(self.stack.unstack(params, self.names))

    def update(
        self,
        params: StackedParams,
        state: Any,
        selection: Selection,
        gradients: StackedParams,
        rate: jax.Array,
    ) -> tuple[StackedParams, Any]:
        trained = {name: value for name, value in params.items() if name not in self.frozen}

        def updates_of(transformation: Any, gradients: StackedParams) -> tuple[StackedParams, Any]:
            whole = self.stack.unstack(
                put_back(optax.tree.zeros_like(trained), selection, gradients), self.names
            )
            updates, moments = transformation.update(whole, state, self.stack.unstack(trained, self.names))
            return self.stack.stack(updates, self.names), moments

        if isinstance(source := self.source, NamedOptimizer):
            updates, moments = updates_of(source.at(rate), source.settings.clipped(gradients))
            updates = source.adjusted(updates, trained, rate)
        else:
            updates, moments = updates_of(source, gradients)
        moved: Any = optax.apply_updates(trained, updates)
        return params | moved, moments

    def by_name(self, state: Any, names: list[str]) -> Any:
        return state

    def from_names(self, saved: Any, names: list[str]) -> Any:
        return saved


def _names(path: jax.tree_util.KeyPath) -> list[str]:
    return [jax.tree_util.keystr((key,), simple=True) for key in path]
