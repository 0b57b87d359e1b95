"""Chooses which implementation of a layer is traced. All compute the same function of the same parameters."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

UNROLL = 8  # Of an accelerator's scans. A trip of a loop costs about four launches, to count and to store.


@dataclasses.dataclass(frozen=True)
class Kernels:
    """A choice among the implementations of the LSTM and of attention."""

    few_launches: bool = False  # Scans shaped for accelerators, where a launch costs more than its sums.
    cudnn_lstm: bool = False  # Like the next, for NVIDIA GPUs only, and with no second derivative.
    cudnn_attention: bool = False
    splash_attention: bool = False  # For TPUs only, and with no second derivative.
    portable: bool = False  # For ONNX: see `layers.native`.
    bfloat16: bool = False  # What the dtype `auto` stands for.


_CHOSEN = jax.make_user_context(None)  # JAX keys its caches of traces by this.


def current_kernels() -> Kernels:
    """Returns the kernels in use: by default the scans that suit JAX's default device, without cuDNN."""
    return _CHOSEN.value or _default()


def use_kernels(kernels: Kernels | None) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which layers are traced with these kernels.

    Args:
        kernels: The implementations to use. None stands for the default.

    >>> with use_kernels(Kernels(few_launches=True)):
    ...     current_kernels().few_launches
    True
    """
    return _CHOSEN(None if kernels == _default() else kernels)


def product_type(dtype: Any) -> Any:
    """Returns the type in which a layer multiplies. `auto` is float32 unless the kernels say otherwise."""
    if current_kernels().portable:
        return jnp.dtype("float32")
    if isinstance(dtype, str) and dtype == "auto":
        dtype = "bfloat16" if current_kernels().bfloat16 else "float32"
    return jnp.dtype(dtype)


def _default() -> Kernels:
    return Kernels(few_launches=jax.default_backend() != "cpu")
