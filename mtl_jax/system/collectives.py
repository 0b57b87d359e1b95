"""Every operation by which devices exchange arrays, inside a function that `Devices.spread` compiles.

D is the number of devices. Each takes an array or a tree of them.
"""

from typing import Any

import jax

AXIS = "devices"


def device_index() -> jax.Array:
    """Returns this device's number, from 0."""
    return jax.lax.axis_index(AXIS)


def all_sum(tree: Any) -> Any:
    """Returns the sum over all devices."""
    return jax.lax.psum(tree, AXIS)


def all_max(tree: Any) -> Any:
    """Returns the largest value over all devices."""
    return jax.lax.pmax(tree, AXIS)


def all_gather(tree: Any, tiled: bool = False) -> Any:
    """Returns every device's arrays, on a new axis [D, ...] or, if `tiled`, end to end."""
    return jax.lax.all_gather(tree, AXIS, tiled=tiled)


def sum_scatter(tree: Any) -> Any:
    """Sums arrays [D, ...] over all devices, and returns this device's row of the sum."""
    return jax.lax.psum_scatter(tree, AXIS)
