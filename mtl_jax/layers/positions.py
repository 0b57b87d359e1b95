"""Ways to tell attention where tokens are. Each serves any length, also a symbolic one."""

import jax
import jax.numpy as jnp
import numpy as np

RELATIVE_BUCKETS = 32


def offsets(length: int) -> jax.Array:
    """Returns how far each key lies after each query, [query, key]."""
    return jnp.arange(length)[None] - jnp.arange(length)[:, None]


def relative_bias(table: jax.Array, length: int) -> jax.Array:
    """Returns MPNet's term in the attention scores, [heads, query, key], from its table [32, heads].

    Each direction has 16 buckets: distances up to 7 have their own, and from 8 on each spans a factor of √2.
    """
    offset = offsets(length)
    distance = jnp.abs(offset)
    starts = [*range(1, 8), *(int(np.ceil(8 * 2 ** (step / 2))) for step in range(8))]
    buckets = sum((distance >= start for start in starts), RELATIVE_BUCKETS // 2 * (offset > 0))
    chosen = jax.nn.one_hot(buckets, RELATIVE_BUCKETS)  # A look-up's gradient would scatter.
    return jnp.einsum("qkb,bh->hqk", chosen, table, precision="highest")


def rotate(values: jax.Array, base: float) -> jax.Array:
    """Applies rotary positions to queries or keys [batch, heads, length, size].

    At position p, units i and i + size/2 turn as a pair through the angle p · base^(-2i/size).
    """
    return turn(values, rotary_rates(values.shape[-1], base))


def rotary_rates(size: int, base: float) -> np.ndarray:
    return 1 / np.float32(base) ** (np.arange(0, size, 2, dtype=np.float32) / size)


def turn(values: jax.Array, rates: np.ndarray) -> jax.Array:
    """Does what `rotate` does, by these angles [size / 2] for each position."""
    length = values.shape[-2]
    angles = (jnp.arange(length)[:, None] * rates[None])[None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(values, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
