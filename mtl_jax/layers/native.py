"""Marks the functions for which ONNX has an operation of its own, so that an export can find them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.system.kernels import current_kernels

NATIVE = "native_"  # Begins the name of such a function's call in a trace.
Function = Callable[..., jax.Array]


def native(name: str) -> Callable[[Function], Function]:
    """Returns a decorator for a function of arrays. It changes nothing unless the kernels are `portable`."""

    def decorate(function: Function) -> Function:
        def named(*arrays: Any) -> jax.Array:
            return function(*arrays)

        named.__name__ = NATIVE + name
        marked = jax.custom_batching.custom_vmap(jax.jit(named))

        @marked.def_vmap
        def one_by_one(size: int, batched: Any, *arrays: Any) -> tuple[jax.Array, bool]:
            """Under `vmap`, as over towers, each call keeps the shapes that the operation takes."""

            def row(at: int) -> Any:
                return jax.tree.map(
                    lambda mapped, array: array[at] if mapped else array, batched, list(arrays)
                )

            return jnp.stack([marked(*row(at)) for at in range(size)]), True

        @functools.wraps(function, updated=())
        def call(*arrays: Any) -> jax.Array:
            return (marked if current_kernels().portable else function)(*arrays)

        return call

    return decorate
