"""Matrix products on a batch's real tokens alone. N padded rows of L positions become C rows of one token.

C is fixed when a step is compiled, so it is a bound, which the caller vouches for with `at_most`.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_WORTH_MOVING = 0.96  # A fuller batch would lose more by copying than it saves.
_BOUND: contextvars.ContextVar[tuple[Any, int | None]] = contextvars.ContextVar("bound", default=(None, None))


@contextlib.contextmanager
def at_most(tokens: int | None, mask: Any) -> Iterator[None]:
    """Inside, a layer that gets this very mask may count on it having no more real tokens."""
    before = _BOUND.set((mask, tokens))
    try:
        yield
    finally:
        _BOUND.reset(before)


def capacity(mask: Any) -> int | None:
    """Returns the bound that `at_most` set on this mask's real tokens, or None if packing would not pay."""
    known, tokens = _BOUND.get()
    return tokens if mask is known and tokens and tokens < _WORTH_MOVING * mask.size else None


class Packing(NamedTuple):
    """Moves the real tokens of padded rows into a matrix, and back.

    >>> packing = Packing.of(jnp.array([[True, False], [True, True]]), 4)
    >>> packed = packing.pack(jnp.array([[[1.0], [2.0]], [[3.0], [4.0]]]))
    >>> packed.ravel().tolist(), packing.unpack(packed).ravel().tolist()
    ([1.0, 3.0, 4.0, 0.0], [1.0, 0.0, 3.0, 4.0])
    """

    rows: jax.Array  # [N, L]: each token's packed row, or C at padding.
    sources: jax.Array  # [C]: each packed row's position among the N · L, or N · L if it is spare.

    @classmethod
    def of(cls, mask: jax.Array, size: int, rows: jax.Array | None = None) -> "Packing":
        """Returns the packing of `mask` [N, L] into `size` rows. Without `rows`, tokens keep their order."""
        rows = jnp.cumsum(mask).reshape(mask.shape) - 1 if rows is None else rows
        rows = jnp.where(mask, rows, size).astype(jnp.int32)
        positions = jnp.arange(mask.size, dtype=jnp.int32)
        return cls(rows, jnp.full(size, mask.size, jnp.int32).at[rows.ravel()].set(positions, mode="drop"))

    def pack(self, padded: jax.Array) -> jax.Array:
        """[N, L, D] to [C, D]. Spare rows are 0."""
        return move_rows(padded.reshape(-1, padded.shape[-1]), self.sources, self.rows.ravel())

    def unpack(self, packed: jax.Array) -> jax.Array:
        """[C, D] to [N, L, D]. Padding is 0."""
        return move_rows(packed, self.rows.ravel(), self.sources).reshape(*self.rows.shape, -1)


def as_rows(mask: jax.Array) -> tuple[Callable[[jax.Array], jax.Array], Callable[[jax.Array], jax.Array]]:
    """Returns functions from [N, L, D] to a matrix with a row for each real token, and back.

    Without a bound from `at_most`, the padding stays in the matrix.
    """
    if size := capacity(mask):
        packing = Packing.of(mask, size)
        return packing.pack, packing.unpack
    return lambda padded: padded.reshape(-1, padded.shape[-1]), lambda rows: rows.reshape(*mask.shape, -1)


@jax.custom_vjp
def move_rows(values: jax.Array, sources: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns `values[sources]`, with 0 for an index past the end.

    `targets` is the inverse of `sources`, with which the gradient needs no scatter.
    """
    return _take(values, sources)


def _take(values: jax.Array, sources: jax.Array) -> jax.Array:
    return jnp.where((sources < len(values))[:, None], values.at[sources].get(mode="clip"), 0)


move_rows.defvjp(
    lambda values, sources, targets: (_take(values, sources), targets),
    lambda targets, gradient: (_take(gradient, targets), None, None),
)
