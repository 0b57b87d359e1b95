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

    def chain(self, rate: Any) -> optax.GradientTransformation:
        """Returns the Optax transformation at this learning rate. Only its `moments` have a state."""

        def clip(updates: Any, params: Any) -> Any:
            if not self.clip_norm:
                return updates
            return optax.tree.scale(self.clip_norm / jnp.maximum(self.norm(updates), self.clip_norm), updates)

        def scale_rates(updates: Any, params: Any) -> Any:
            return jax.tree.map_with_path(lambda path, update: self._rate_scale(path) * update, updates)

        def matrices(params: Any) -> Any:
            return jax.tree.map_with_path(
                lambda path, _: bool(self.weight_decay) and is_weight_matrix(path), params
            )

        return optax.named_chain(
            ("clip", optax.stateless(clip)),
            ("moments", by_rows(optax.scale_by_adam() if self.adam else optax.identity(), self.has_rows)),
            ("decay", optax.add_decayed_weights(self.weight_decay, matrices)),
            ("scales", optax.stateless(scale_rates)),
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
        """Returns all parameters and moments after one step down `gradients`, which are the selection's."""
        selected = select(params, selection)
        shards, moments = self.shard(selected), select(state, selection)
        chain = self.chain(rate)
        before: Any = chain.init(shards)
        updates, after = chain.update(gradients, before | {"moments": moments}, shards)
        moved: Any = optax.apply_updates(shards, updates)
        params = put_back(params, selection, self.gather(moved, selected))
        return params, put_back(state, selection, after["moments"])

    def by_name(self, state: Any, names: list[str]) -> Any:
        """Returns the state as a checkpoint holds it, with each task's moments under its name."""
        return self.stack.unstack(state, names)

    def from_names(self, saved: Any, names: list[str]) -> Any:
        """Undoes `by_name`."""
        return self.stack.stack(saved, names)

    def _rate_scale(self, path: jax.tree_util.KeyPath) -> float:
        names = _names(path)
        scale = dict(self.rate_scales).get(entry_of(names[0]), 1.0)
        return scale * self.layer_decay ** self.stack.model.layers_above(names)


@dataclasses.dataclass(frozen=True)
class CustomOptimizer(_OnWholeArrays):
    """Runs a user's Optax transformation.

    As in a loop of their own, it sees all trained parameters, unstacked, at every step.
    """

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
        trained = {name: value for name, value in params.items() if name not in self.frozen}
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
