"""Divides a machine's cores, GPUs or TPU chips among worker processes."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from mtl_jax.errors import UserError
from mtl_jax.system.devices import DeviceRequest, Devices
from mtl_jax.system.private_apis import tpu_chips
from mtl_jax.system.runtime import cores, cpu_devices

_TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1"}  # The parts of a host that libtpu can give to one process.


class Share(NamedTuple):
    """A worker's part of the machine."""

    environment: dict[str, str]
    cores: list[int]
    devices: int


def machine() -> DeviceRequest:
    """Returns all of this machine's cores, GPUs or TPU chips. On a TPU, this process keeps to the CPU."""
    if tpu_chips() and not os.environ.get("JAX_PLATFORMS", "").startswith("cpu"):
        jax.config.update("jax_platforms", "cpu")  # A chip belongs to the first process that opens it.
        if not Devices.local().on_cpu:
            raise UserError(
                "This process holds the TPU already, so no worker could have a chip. Call compare before "
                "anything else uses JAX, or use the command line."
            )
        return DeviceRequest("tpu", tpu_chips())
    devices = Devices.local()
    return DeviceRequest("cpu", cores()) if devices.on_cpu else DeviceRequest.like(devices)


def shares_of(whole: DeviceRequest, count: int) -> list[Share]:
    """Divides the machine into `count` equal shares, so that it does not matter which one trains a run."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(cores())
    parts = _deal(allowed, count)
    if whole.on_cpu:
        devices = cpu_devices(len(parts[0]))
        return [Share({"JAX_NUM_CPU_DEVICES": str(devices)}, part, devices) for part in parts]
    if whole.on_tpu:
        return _tpu_shares(whole.count, parts)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[: whole.count] if visible else map(str, range(whole.count))
    growing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # This process is on the GPUs too.
    return [
        Share(growing | {"CUDA_VISIBLE_DEVICES": ",".join(some)}, part, len(some))
        for some, part in zip(_deal(list(gpus), count), parts, strict=True)
    ]


def _tpu_shares(chips: int, parts: list[list[int]]) -> list[Share]:
    if len(parts) > chips:
        raise UserError(f"A TPU chip serves one process, and this machine has {chips}. Lower --jobs.")
    size = min(chips // len(parts), max(_TPU_BOUNDS))
    alone = {"TPU_CHIPS_PER_HOST_BOUNDS": _TPU_BOUNDS[size], "TPU_HOST_BOUNDS": "1,1,1"}
    alone["JAX_PLATFORMS"] = "tpu,cpu"  # Fail, rather than fall back to the CPU.
    return [
        Share(alone | {"TPU_VISIBLE_CHIPS": ",".join(map(str, some))}, part, size)
        for some, part in zip(_deal(range(size * len(parts)), len(parts)), parts, strict=True)
    ]


def _deal(items: Sequence[Any], count: int) -> list[list[Any]]:
    """Splits `items` into `count` equal parts. With too few items, some parts hold the same one."""
    size = max(1, len(items) // count)
    return [[items[(part * size + n) % len(items)] for n in range(size)] for part in range(count)]
