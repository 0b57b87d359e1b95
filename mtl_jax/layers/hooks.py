"""Hooks that act on an encoder's states [B, L, W] after each of its layers, and keep the results."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp


@dataclasses.dataclass
class Hook:
    """Applies `function(hidden, layer)`, and keeps each layer's result in `states`."""

    function: Callable[[jax.Array, Any], jax.Array]
    states: list[jax.Array] = dataclasses.field(default_factory=list)

    def __call__(self, hidden: jax.Array, layer: int) -> jax.Array:
        self.states.append(self.function(hidden, layer))
        return self.states[-1]


class PureHook(Hook):
    """A hook whose function makes no parameter and takes a traced layer, so the layers can be scanned."""

    def scan(self, layer: Callable[..., jax.Array], params: Sequence[Any], hidden: jax.Array) -> jax.Array:
        """Runs `layer(params[n], hidden, n)` and the hook for each n, as one loop that is compiled once."""

        def step(hidden: jax.Array, inputs: tuple[Any, jax.Array]) -> tuple[jax.Array, jax.Array]:
            hidden = self.function(layer(inputs[0], hidden, inputs[1]), inputs[1])
            return hidden, hidden

        stacked = jax.tree.map(lambda *rows: jnp.stack(rows), *params)
        hidden, states = jax.lax.scan(step, hidden, (stacked, jnp.arange(len(params))))
        self.states += [*jnp.unstack(states[:-1]), hidden]
        return hidden
