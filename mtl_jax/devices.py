"""All placement: which devices compute, and how arrays reach them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "devices"


@dataclasses.dataclass(frozen=True)
class Devices:
    """Data parallelism: every device holds the whole state, and its share of each batch."""

    members: tuple[Any, ...]

    @classmethod
    def everywhere(cls) -> "Devices":
        return cls(tuple(jax.devices()))

    @classmethod
    def local(cls, most: int | None = None) -> "Devices":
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
    def several_hosts(self) -> bool:
        return len({device.process_index for device in self.members}) > 1

    def spread(self, function: Callable[[Any, Any, Any], Any], donate: bool = False) -> Any:
        """Compile `function(state, common, share)`, written for one device, for all of them.

        `state` and `common` come from `replicate`, `share` from `split`. The outputs must be the same on
        every device. With `donate` they reuse the memory of `state`.
        """
        donated = (0,) if donate else ()
        if not self.several_hosts:
            return jax.pmap(
                function,
                AXIS,
                in_axes=(None, None, 0),
                out_axes=None,
                devices=self.members,
                donate_argnums=donated,
            )

        # Across hosts pmap cannot donate, so use what it is built on.
        def on_one(state: Any, common: Any, share: Any) -> Any:
            return function(state, common, jax.tree.map(lambda array: array[0], share))

        whole = PartitionSpec()
        mapped = jax.shard_map(
            on_one,
            mesh=self.mesh,
            in_specs=(whole, whole, PartitionSpec(AXIS)),
            out_specs=whole,
            check_vma=False,
        )
        return jax.jit(mapped, donate_argnums=donated)

    def replicate(self, tree: Any) -> Any:
        return self._place(tree, PartitionSpec())

    def split(self, tree: Any) -> Any:
        """Arrays [devices, ...] on the host. Each host transfers only its own devices' rows."""
        return self._place(tree, PartitionSpec(AXIS))

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(self.mesh, spec)
        if not self.several_hosts:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
            to_host(tree),
        )


def local_copy(tree: Any) -> Any:
    """Replicated arrays as they lie on this host's first device, without copying."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf, tree)


def to_host(tree: Any) -> Any:
    """Replicated arrays as NumPy's. They are copies, so they outlive a donated state."""
    return jax.tree.map(np.array, jax.device_get(local_copy(tree)))
