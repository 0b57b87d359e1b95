"""Scaled dot-product attention: B rows, H heads of S units, and L positions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from mtl_jax.layers import cudnn, splash
from mtl_jax.layers.dropout import dropout
from mtl_jax.layers.native import native
from mtl_jax.layers.positions import offsets
from mtl_jax.layers.products import product
from mtl_jax.system.kernels import current_kernels

_BLOCK = 2**18  # Scores at a time: a megabyte, which stays in the cache.
_KEPT = "kept"
_softmax = native("softmax")(jax.nn.softmax)


def self_attention(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    dtype: DTypeLike,
    rate: float,
    key: jax.Array | None,
    *,
    causal: bool = False,
    reach: int | None = None,
    bias: jax.Array | None = None,
) -> jax.Array:
    """Returns what `attend` does for the real tokens of `mask` [B, L], by a fused kernel where one serves.

    With `causal` a token sees no later one, and with `reach` none that is further away.
    """
    kernels, (_, _, length, size) = current_kernels(), queries.shape
    if bias is None and (key is None or not rate):
        if kernels.splash_attention and splash.serves(length):
            return splash.attention(queries, keys, values, mask, dtype, causal, reach)
        if kernels.cudnn_attention and reach is None and cudnn.serves_attention(dtype, size, length):
            return cudnn.attention(queries, keys, values, mask, causal)
    visible = mask[:, None, None, :]
    if causal:
        visible = visible & jnp.tri(length, dtype=bool)[None, None]
    if reach is not None:
        visible = visible & (jnp.abs(offsets(length)) <= reach)[None, None]
    return attend(queries, keys, values, visible, dtype, rate, key, bias)


def attend(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    visible: jax.Array,
    dtype: DTypeLike,
    rate: float,
    key: jax.Array | None,
    bias: jax.Array | None = None,
) -> jax.Array:
    """Returns softmax(q kᵀ / √S + bias) v as [B, L, H, S], from queries, keys and values [B, H, L, S].

    `visible` is [B, 1, L or 1, L], and `bias` [H, L, L]. A CPU takes a few heads of one row at a time, and
    computes their scores again in the backward pass, so that it keeps no array of L × L.
    """
    rows, heads, length, _ = queries.shape
    mix: Any = functools.partial(_mix, dtype=dtype, rate=rate, key=key)
    any_shape = any(map(jax.export.is_symbolic_dim, queries.shape))
    if any_shape or current_kernels().few_launches or rows * heads * length**2 <= 4 * _BLOCK:
        return mix(queries, keys, values, visible, bias, 0).swapaxes(1, 2)
    some = max(n for n in range(1, heads + 1) if heads % n == 0 and (n == 1 or n * length**2 <= _BLOCK))

    def of_block(inputs: Any) -> jax.Array:
        first, *block = inputs  # Counted over the heads of all rows.
        seen = jax.lax.dynamic_index_in_dim(visible, first // heads)
        added = None if bias is None else jax.lax.dynamic_slice_in_dim(bias, first % heads, some)
        return mix(*block, seen, added, first * length**2)

    policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
    blocks = [array.reshape(-1, 1, some, *array.shape[2:]) for array in (queries, keys, values)]
    firsts = jnp.arange(0, rows * heads, some, dtype=jnp.uint32)
    mixed = jax.lax.map(jax.checkpoint(of_block, prevent_cse=False, policy=policy), (firsts, *blocks))
    return mixed.reshape(queries.shape).swapaxes(1, 2)


def _mix(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    visible: jax.Array,
    bias: jax.Array | None,
    skipped: int | jax.Array,
    dtype: DTypeLike,
    rate: float,
    key: jax.Array | None,
) -> jax.Array:
    """Returns the attended values [B, H, L, S].

    `skipped` scores come before these, so that blocks draw the dropout of the whole.
    """
    scores = product("bhqd,bhkd->bhqk", queries * queries.shape[-1] ** -0.5, keys, dtype)
    if bias is not None:
        scores += bias[None]
    scores += jnp.where(visible, 0, -1e30)  # Finite, so that a row of padding alone gives no NaN.
    if current_kernels().portable:
        return product("bhqk,bhkd->bhqd", _softmax(scores), values, dtype)
    largest = checkpoint_name(jax.lax.stop_gradient(scores).max(-1, keepdims=True), _KEPT)
    # The softmax's division comes after the product, where the array is smaller.
    weights = jnp.exp(scores - largest)
    mixed = product("bhqk,bhkd->bhqd", dropout(weights, rate, key, skipped=skipped), values, dtype)
    return checkpoint_name(mixed, _KEPT) / checkpoint_name(weights.sum(-1, keepdims=True), _KEPT)
