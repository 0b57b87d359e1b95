"""Splash attention, the TPU's fused kernel, on our masks: B rows, H heads of S units, and L positions."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

BLOCK = 128
INTERPRET = False  # Tests set it, to run the kernel's code on a CPU.


def serves(length: int) -> bool:
    """Returns whether the kernel takes rows of this length. It is never used with dropout."""
    return length % BLOCK == 0


def attention(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    dtype: DTypeLike,
    causal: bool = False,
    reach: int | None = None,
) -> jax.Array:
    """Queries, keys and values [B, H, L, S] and mask [B, L] give [B, L, H, S]. See `self_attention`."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, heads, length, size = queries.shape
    seen: splash.Mask = splash.FullMask((length, length))
    if causal or reach is not None:
        seen = splash.LocalMask((length, length), (reach, 0 if causal else reach), offset=0)
    kernel = splash.make_splash_mha_single_device(splash.MultiHeadMask([seen] * heads), interpret=INTERPRET)
    segments = mask.astype(jnp.int32)  # Padding sees only padding, so no position sees nothing.
    inputs = (array.astype(dtype) for array in (queries * size**-0.5, keys, values))
    mixed = jax.vmap(kernel)(*inputs, splash.SegmentIds(segments, segments))
    return mixed.swapaxes(1, 2).astype(queries.dtype)
