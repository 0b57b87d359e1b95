"""The interface of a balancer. T is the number of tasks, and g_t the gradient of task t's loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mtl_jax.errors import UserError

State = dict[str, Any]  # Arrays in nested dicts, so that a checkpoint can hold it.
TINY = 1e-8  # A loss below this counts as none.


class Weights(NamedTuple):
    """The factors on the tasks' gradients in one step."""

    shared: jax.Array  # f32[T]: the shared parameters move along Σ_t shared[t] g_t.
    own: jax.Array  # f32[T]: task t's own parameters move along own[t] g_t.


class Balancer(NamedTuple):
    """Weighs the tasks' gradients, by pure functions to which every device must pass the same arguments.

    init(T) -> state
    update(state, losses, present, gram, key) -> (this step's weights, the next state)
        losses   f32[T], averaged over devices; 0 where absent
        present  bool[T], the tasks in this step; the state of the others stays as it is
        gram     f32[T, T] of g_i · g_j over the shared parameters if `needs_gradients`, or else None
    weights(state) -> f32[T]
        Only without `needs_gradients`: what `update` will return, as both `shared` and `own`. Knowing it
        before the losses lets a step take one gradient of their weighted sum.
    """

    init: Callable[[int], State]
    update: Callable[[State, jax.Array, jax.Array, jax.Array | None, jax.Array], tuple[Weights, State]]
    needs_gradients: bool
    needs_all_tasks: bool
    weights: Callable[[State], jax.Array] | None = None


def from_losses(
    init: Callable[[int], State],
    weights: Callable[[State], jax.Array],
    advance: Callable[[State, jax.Array, jax.Array], State],
    needs_all_tasks: bool = False,
) -> Balancer:
    """Returns a balancer whose weights follow from past losses, by `advance(state, losses, present)`."""

    def update(
        state: State, losses: jax.Array, present: jax.Array, gram: jax.Array | None, key: jax.Array
    ) -> tuple[Weights, State]:
        now = weights(state)
        return Weights(now, now), advance(state, losses, present)

    return Balancer(init, update, needs_gradients=False, needs_all_tasks=needs_all_tasks, weights=weights)


def from_gradients(combine: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]) -> Balancer:
    """Returns a stateless balancer that weighs the shared gradients by `combine(gram, active, key)`.

    A task with no shared gradient, such as one of weight 0, is not active: it would be the worst-off task
    for ever, and so stop all the others. `gram` comes scaled so that its largest entry is 1.
    """

    def update(
        state: State, losses: jax.Array, present: jax.Array, gram: jax.Array | None, key: jax.Array
    ) -> tuple[Weights, State]:
        assert gram is not None
        gram = gram / jnp.where(gram.max() > 0, gram.max(), 1)
        active = present & (jnp.diag(gram) > 1e-20)
        shared = combine(jnp.where(active[:, None] & active[None, :], gram, 0), active, key)
        return Weights(jnp.where(active, shared, 1), jnp.ones_like(shared)), state

    return Balancer(lambda num_tasks: {}, update, needs_gradients=True, needs_all_tasks=True)


def require(holds: bool, option: str, rule: str) -> None:
    """Raises `UserError` unless the condition on a balancer's option `holds`."""
    if not holds:
        raise UserError(f"train.balancer_options.{option} must be {rule}.")
