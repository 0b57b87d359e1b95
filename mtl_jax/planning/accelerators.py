"""The accelerators that `plan` knows, as devices that can be compiled for and that run nothing."""

import dataclasses
import math
import os
import re
from typing import Any

from mtl_jax.errors import UserError, suggest

_GIB = 2**30
# What XLA would otherwise ask of the card: a `GpuTargetConfigProto`, as text.
_TARGET = """
gpu_device_info {{
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: {block_bytes}
  shared_memory_per_core: {core_bytes}
  core_count: {gpu.cores}  fpus_per_core: {gpu.units}  clock_rate_ghz: {gpu.gigahertz}
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: {gpu.bandwidth}  l2_cache_size: {gpu.cache_bytes}  device_memory_size: {gpu.memory_bytes}
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  cuda_compute_capability {{ major: {gpu.generation} }}
}}
runtime_version {{ major: 13 }}
dnn_version_info {{ major: 9 minor: 12 }}
platform_name: "CUDA"
device_description_str: "{gpu.name}"
"""


@dataclasses.dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU, as XLA's compiler needs to know it."""

    name: str
    memory_bytes: int
    bandwidth: int  # Bytes a second.
    generation: int  # The compute capability.
    cores: int
    units: int  # For float32, in each core.
    gigahertz: float
    shared_kib: int  # Of each core.
    cache_bytes: int

    @property
    def usable_bytes(self) -> int:
        """The memory that JAX takes: three quarters, unless it is told otherwise."""
        return int(self.memory_bytes * float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 0.75)))

    def devices(self, count: int) -> list[Any]:
        """Returns `count` devices of this kind, which can be compiled for and run nothing."""
        import jax
        from jax.experimental import topologies

        jax.devices()  # The plugin registers when JAX starts.
        shared = self.shared_kib * 1024
        target = _TARGET.format(gpu=self, core_bytes=shared, block_bytes=shared - 1024)
        try:
            topology = topologies.get_topology_desc(
                "gpu", "cuda", target_config=target, topology=f"1x1x{count}"
            )
        except NotImplementedError:
            raise UserError(
                'The GPU compiler is not installed. In a clone of mtl_jax, run: pip install ".[plan]"'
            ) from None
        return topology.devices


@dataclasses.dataclass(frozen=True)
class Tpu:
    """One chip of a TPU generation."""

    name: str
    memory_bytes: int
    generation: str

    @property
    def usable_bytes(self) -> int:
        return self.memory_bytes

    def devices(self, count: int) -> list[Any]:
        """Returns the first `count` chips of the smallest slice that holds them."""
        import importlib.util

        from jax.experimental import topologies

        if importlib.util.find_spec("libtpu") is None:
            raise UserError(
                'The TPU compiler is not installed. In a clone of mtl_jax, run: pip install ".[tpu]"'
            )
        os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # Or libtpu asks the cloud's metadata server.
        return topologies.get_topology_desc(self.topology(count), "tpu").devices[:count]

    def topology(self, count: int) -> str:
        """Returns the name of the smallest slice with `count` chips, such as `v4:2x2x2`."""
        sides = [2, 2, 1] if re.fullmatch("v4|v5p", self.generation) else [2, 2]
        while math.prod(sides) < count:
            sides[len(sides) - 1 - sides[::-1].index(min(sides))] *= 2
        return f"{self.generation}:{'x'.join(map(str, sides))}"


_A100 = (8, 108, 64, 1.41, 164, 40 * 2**20)
ACCELERATORS: dict[str, Gpu | Tpu] = {
    "a100": Gpu("NVIDIA A100-SXM4-40GB", 42_298_834_944, 1_555_200_000_000, *_A100),
    "a100-80gb": Gpu("NVIDIA A100-SXM4-80GB", 84_974_239_744, 2_039_040_000_000, *_A100),
    "h100": Gpu(
        "NVIDIA H100 80GB HBM3", 84_978_434_048, 3_352_320_000_000, 9, 132, 128, 1.98, 228, 50 * 2**20
    ),
    "v4": Tpu("TPU v4", 32 * _GIB, "v4"),
    "v5e": Tpu("TPU v5e", 16 * _GIB, "v5e"),
    "v5p": Tpu("TPU v5p", 95 * _GIB, "v5p"),
    "v6e": Tpu("TPU v6e", 32 * _GIB, "v6e"),
}


def accelerator(name: str) -> Gpu | Tpu:
    """Returns the accelerator that `--accelerator` names."""
    if name.lower() not in ACCELERATORS:
        raise UserError(f"--accelerator: there is no {name!r}. {suggest(name.lower(), ACCELERATORS)}")
    return ACCELERATORS[name.lower()]
