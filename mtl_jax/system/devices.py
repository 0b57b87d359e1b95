"""Places arrays on devices, and compiles functions to run on all of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mtl_jax.system.collectives import AXIS
from mtl_jax.system.kernels import Kernels

Step = Callable[[Any, Any, Any], Any]
# No atomic sums, and no kernel picked by a stopwatch, which another process might read otherwise.
_DETERMINISTIC = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}


@dataclasses.dataclass(frozen=True)
class Devices:
    """The devices of a data-parallel run. Each holds all parameters, and its share of each batch."""

    members: tuple[Any, ...]
    kernels: Kernels | None = None  # Of the training steps. None stands for the default.
    deterministic: bool = False  # Only a GPU needs telling.

    @classmethod
    def everywhere(cls) -> "Devices":
        """Returns the devices of all hosts."""
        return cls(tuple(jax.devices()))

    @classmethod
    def local(cls, most: int | None = None) -> "Devices":
        """Returns this host's devices, or the first `most` of them."""
        return cls(tuple(jax.local_devices()[:most]))

    def __len__(self) -> int:
        return len(self.members)

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.members), (AXIS,))

    @property
    def on_cpu(self) -> bool:
        return self.members[0].platform == "cpu"

    @property
    def on_gpu(self) -> bool:
        return self.members[0].platform in ("gpu", "cuda")

    @property
    def on_tpu(self) -> bool:
        return self.members[0].platform == "tpu"

    @functools.cached_property
    def local_numbers(self) -> tuple[int, ...]:
        """The positions of this host's devices among all."""
        return tuple(
            n for n, device in enumerate(self.members) if device.process_index == jax.process_index()
        )

    @property
    def description(self) -> str:
        """The devices in words, such as `8 × NVIDIA H100 80GB HBM3 on 2 hosts`."""
        hosts = len({device.process_index for device in self.members})
        devices = f"{len(self)} × {self.members[0].device_kind}"
        return f"{devices} on {hosts} hosts" if hosts > 1 else devices

    @property
    def compiler_options(self) -> dict[str, Any] | None:
        return dict(_DETERMINISTIC) if self.deterministic else None

    @property
    def several_hosts(self) -> bool:
        return len({device.process_index for device in self.members}) > 1

    def spread(self, function: Step, donate: bool = False, split: Any = False) -> Any:
        """Returns `function(state, inputs, share)`, written for one device, compiled for all of them.

        `state` and `inputs` come from `replicate`, and `share` from `split`. The outputs must be the same on
        every device. With `donate` they reuse the memory of `state`.

        If `split` is a tree of flags over the state, its flagged parts come from `split`, and the outputs
        are the next such state and the step's metrics.
        """
        if self.several_hosts or self.deterministic:
            return self.spread_by_mesh(function, donate, split)
        axes = jax.tree.map(lambda flag: 0 if flag else None, split)
        return jax.pmap(
            function,
            AXIS,
            in_axes=(axes, None, 0),
            out_axes=axes and (axes, None),
            devices=self.members,
            donate_argnums=(0,) if donate else (),
        )

    def spread_by_mesh(self, function: Step, donate: bool = False, split: Any = False) -> Any:
        """Compiles as `spread` does, by `shard_map`, which donates across hosts and takes XLA options."""

        def flagged(change: Callable[[Any], Any], flags: Any, tree: Any) -> Any:
            return jax.tree.map(lambda flag, part: jax.tree.map(change, part) if flag else part, flags, tree)

        inputs, outputs = (split, False, True), split and (split, False)

        def on_one(*arguments: Any) -> Any:
            results = function(*flagged(lambda array: array[0], inputs, arguments))
            return flagged(lambda array: array[None], outputs, results)

        in_specs, out_specs = jax.tree.map(_spec, (inputs, outputs))
        mapped = jax.shard_map(
            on_one, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )
        return jax.jit(mapped, donate_argnums=(0,) if donate else (), compiler_options=self.compiler_options)

    def replicate(self, tree: Any) -> Any:
        """Returns the arrays with a whole copy on every device."""
        return self._place(tree, _spec(False))

    def split(self, tree: Any) -> Any:
        """Puts row d of arrays [devices, ...] on device d. Each host transfers only its devices' rows."""
        return self._place(tree, _spec(True))

    def split_local(self, tree: Any) -> Any:
        """Does what `split` does, with arrays [local devices, ...] that hold only this host's rows."""
        if not self.several_hosts:
            return self.split(tree)
        sharding = NamedSharding(self.mesh, _spec(True))
        return jax.make_array_from_process_local_data(sharding, tree)

    def local_rows(self, tree: Any) -> Any:
        """Undoes `split_local`."""

        def rows(array: jax.Array) -> np.ndarray:
            by_device = {shard.device: shard.data for shard in array.addressable_shards}
            return np.concatenate([by_device[self.members[number]] for number in self.local_numbers])

        return jax.tree.map(rows, tree)

    def abstract(self, tree: Any, split: bool = False) -> Any:
        """Returns the shapes that `replicate` or `split` would give, to compile for absent devices."""
        sharding = NamedSharding(self.mesh, _spec(split))
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree
        )

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(self.mesh, spec)
        if not self.several_hosts:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
            to_host(tree),
        )


@dataclasses.dataclass(frozen=True)
class DeviceRequest:
    """The devices that a run will have in another process."""

    platform: str  # `cpu`, `gpu` or `tpu`.
    count: int

    @classmethod
    def like(cls, devices: Devices) -> "DeviceRequest":
        return cls("cpu" if devices.on_cpu else "gpu" if devices.on_gpu else "tpu", len(devices))

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def on_gpu(self) -> bool:
        return self.platform == "gpu"

    @property
    def on_tpu(self) -> bool:
        return self.platform == "tpu"

    @property
    def description(self) -> str:
        return f"{self.count} × {self.platform}"


def _spec(split: bool) -> PartitionSpec:
    return PartitionSpec(AXIS) if split else PartitionSpec()


def local_copy(tree: Any) -> Any:
    """Returns replicated arrays as they lie on this host's first device, without copying."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf, tree)


def to_host(tree: Any) -> Any:
    """Returns replicated arrays as NumPy's. They are copies, so they outlive a donated state."""
    return jax.tree.map(np.array, jax.device_get(local_copy(tree)))
