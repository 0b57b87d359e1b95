"""Matrix products that multiply in a given type and sum in float32."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mtl_jax.system.kernels import current_kernels

_WIDE = 1280  # From this many units, XLA's product of a transposed matrix loses a quarter of a CPU's speed.


def product(equation: str, left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Multiplies in `dtype` and sums in float32."""
    summed = jnp.promote_types(dtype, jnp.float32)
    return jnp.einsum(equation, left.astype(dtype), right.astype(dtype), preferred_element_type=summed)


def project(rows: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Multiplies rows [N, I] by a kernel [I, O] in `dtype`, as do the two products of its gradient."""
    if jnp.dtype(dtype) == jnp.bfloat16 or (jnp.dtype(dtype) == jnp.float32 and _wide_on_cpu(*kernel.shape)):
        return _project(rows.astype(jnp.float32), kernel.astype(jnp.float32), dtype)
    return product("ni,io->no", rows, kernel, dtype)


def kernel_gradient(rows: jax.Array, d_outputs: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Returns the gradient [I, O] of `project`'s kernel, from its rows [N, I] and that of its outputs."""
    wide = _wide_on_cpu(rows.shape[1], d_outputs.shape[1])
    if wide and rows.shape[1] > d_outputs.shape[1]:  # The narrower matrix is the cheaper to transpose.
        return jax.lax.optimization_barrier(kernel_gradient(d_outputs, rows, dtype)).T
    columns = rows.astype(dtype).T
    if wide or (columns.dtype == jnp.bfloat16 and not current_kernels().few_launches):
        # XLA would fold the transpose into the product, and has no bfloat16 form of that for a CPU.
        columns = jax.lax.optimization_barrier(columns)
    return product("in,no->io", columns, d_outputs, dtype)


def _wide_on_cpu(*units: int) -> bool:
    kernels = current_kernels()
    return max(units) >= _WIDE and not (kernels.few_launches or kernels.portable)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _project(rows: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """JAX's own gradient would multiply in float32, and by a transposed matrix."""
    return product("ni,io->no", rows, kernel, dtype)


def _forward(rows: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return product("ni,io->no", rows, kernel, dtype), (rows.astype(dtype), kernel.astype(dtype))


def _backward(dtype: DTypeLike, kept: tuple[jax.Array, ...], d_outputs: jax.Array) -> tuple[jax.Array, ...]:
    rows, kernel = kept
    return product("no,io->ni", d_outputs, kernel, dtype), kernel_gradient(rows, d_outputs, dtype)


_project.defvjp(_forward, _backward)
