"""Reads long texts window by window, and pools what a model makes of each.

A batch's rows hold n windows of w positions, end to end. The model sees one window of all B rows at a time,
as an ordinary batch. So it needs to know nothing of windows, and only one's activations are in memory.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.data.batches.padding import Batch

Activations = dict[str, Any]


def end_to_end(windows: jax.Array) -> jax.Array:
    """Returns inputs [B, n, w], or a pair's [B, n, 2, w], as a batch holds them: [B, (2,) n * w]."""
    return jax.lax.collapse(jnp.moveaxis(windows, 1, -2), windows.ndim - 2)


def read_windows(
    read: Callable[[Batch, jax.Array], Activations],
    pool: Callable[[jax.Array, jax.Array], jax.Array],
    batch: Batch,
) -> Activations:
    """Returns the activations of a batch whose rows hold several windows.

    Args:
        read: Gives the activations of one window's batch, and is also told the window's number.
        pool: Turns the windows' `pooled` [n, B, F] and each one's share of its row [n, B] into [B, F].

    Returns:
        Activations of tokens end to end, [B, n * w, ...], and any other of rows as their mean over windows.
    """
    assert batch.window
    axis, length = batch.mask.ndim - 1, batch.window.length
    count = batch.mask.shape[axis] // length

    def split(array: jax.Array) -> jax.Array:
        shape = (*array.shape[:axis], count, length, *array.shape[axis + 1 :])
        return jnp.moveaxis(array.reshape(shape), axis, 0)

    names = ("tokens", "marks", "mask", "starts", "shift")
    inputs = jax.tree.map(split, {name: getattr(batch, name) for name in names})
    numbers, window_shape = jnp.arange(count), inputs["mask"].shape[1:]
    real = inputs["mask"].any(range(2, axis + 2)) | (numbers == 0)[:, None]  # An empty text has one window.
    shares = real / real.sum(0, keepdims=True)

    @jax.jit  # So that finding its shapes does not trace it a second time.
    def read_one(inputs: dict[str, Any], shares: jax.Array, number: jax.Array) -> Activations:
        return read(Batch(batch.task, example_weights=batch.example_weights * shares, **inputs), number)

    def read_or_skip(window: tuple[dict[str, Any], jax.Array, jax.Array]) -> Activations:
        shapes = jax.eval_shape(read_one, *window)
        return jax.lax.cond(
            window[1].any(), read_one, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *window
        )

    # The backward pass computes each window again, so memory does not grow with their number.
    stacked = jax.lax.map(jax.checkpoint(read_or_skip, prevent_cse=False), (inputs, shares, numbers))

    def merge(array: jax.Array) -> jax.Array:
        if array.shape[1 : axis + 2] == window_shape:
            return jax.lax.collapse(jnp.moveaxis(array, 0, axis), axis, axis + 2)
        return mean_of_windows(array, shares) if array.shape[1:2] == window_shape[:1] else array[0]

    activations = jax.tree.map(merge, stacked)
    if "pooled" in stacked:
        activations["pooled"] = pool(stacked["pooled"], shares)
    if "metrics" in stacked:  # Each is weighted by its rows' shares already.
        activations["metrics"] = jax.tree.map(lambda values: values.sum(0), stacked["metrics"])
    return activations


def mean_of_windows(values: jax.Array, shares: jax.Array) -> jax.Array:
    """Returns the mean [B, ...] of values [n, B, ...], weighted by shares [n, B]."""
    return (values * jnp.expand_dims(shares, range(2, values.ndim))).sum(0)


def mean_max_of_windows(pooled: jax.Array, shares: jax.Array) -> jax.Array:
    """Returns [mean; max] over whole texts, [B, 2W], from that of their windows, [n, B, 2W]."""
    means, maxima = jnp.split(pooled, [pooled.shape[-1] // 2], axis=-1)
    best = jnp.where(shares[..., None] > 0, maxima, -jnp.inf).argmax(0, keepdims=True)
    chosen = jnp.arange(pooled.shape[0])[:, None, None] == best  # See `mean_max_pool` for why not `max`.
    return jnp.concatenate([mean_of_windows(means, shares), jnp.where(chosen, maxima, 0).sum(0)], axis=-1)
