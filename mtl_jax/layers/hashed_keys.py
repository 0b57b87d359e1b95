"""Random keys that are cheap to compile and to draw from.

On a CPU each use of a Threefry key compiles to a loop of its own, and a step has dozens. These keys work with
all of `jax.random`, and fuse into whatever reads them. They suit dropout and initialisation, not simulation.
"""

import math

import jax
import jax.extend
import jax.numpy as jnp

_GOLDEN = 0x9E3779B9


def hashed_bits(seeds: jax.Array, counters: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser, keyed by two seeds. All are uint32."""
    bits = counters + seeds[0]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) + seeds[1]
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def random_bits(
    seeds: jax.Array, width: int, shape: tuple[int, ...], skipped: int | jax.Array = 0
) -> jax.Array:
    if width > 32:
        raise NotImplementedError("Hashed keys give at most 32 bits a draw.")
    counters = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + skipped
    return hashed_bits(seeds, counters).astype(f"uint{width}")


def _fold_in(seeds: jax.Array, data: int | jax.Array) -> jax.Array:
    # Each half takes in both seeds and the data. Swapping the seeds keeps these apart from the draws.
    halves = jax.lax.iota(jnp.uint32, 2) * jnp.uint32(_GOLDEN)
    return hashed_bits(seeds[::-1], halves + jnp.asarray(data, jnp.uint32))


def _split(seeds: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return random_bits(seeds[::-1] ^ jnp.uint32(_GOLDEN), 32, (*shape, 2))


def _seed(seed: jax.Array) -> jax.Array:
    return _fold_in(jnp.full(2, _GOLDEN, jnp.uint32), seed)


_IMPLEMENTATION = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=random_bits,
    fold_in=_fold_in,
    name="murmur",
    tag="mur",
)


def hashed_key(seed: int | jax.Array) -> jax.Array:
    return jax.random.key(seed, impl=_IMPLEMENTATION)
