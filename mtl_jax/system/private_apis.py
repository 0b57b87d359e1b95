"""Every use of another library's private API, each with the reason why no public one serves.

A new version of JAX or Orbax may break these, so `make test-newest` runs against the newest.
"""

import asyncio
import logging
from collections.abc import Awaitable, Iterable
from pathlib import Path
from typing import Any


def has_nvidia_gpu() -> bool:
    """Returns whether the machine has an NVIDIA GPU. `jax.devices` would start JAX, and needs the plugin."""
    from jax._src import hardware_utils

    return hardware_utils.has_visible_nvidia_gpu()


def tpu_chips() -> int:
    """Returns the number of the machine's TPU chips. JAX would keep them all for this process if asked."""
    from jax._src import hardware_utils

    return hardware_utils.num_available_tpu_chips_and_device_id()[0]


def hide_cuda_traceback() -> None:
    """Drops what JAX logs when its CUDA plugin finds no GPU. A filter must name the module that logs."""
    logging.getLogger("jax._src.xla_bridge").addFilter(lambda line: "xla_cuda" not in line.getMessage())


def repair_cache_entries(folder: Path) -> None:
    """Makes JAX remove an entry of its compilation cache that cannot be read.

    JAX writes an entry in place, and never replaces one that a kill or a full disk has cut short.
    """
    from jax._src import compilation_cache

    read = compilation_cache.get_executable_and_time

    def read_or_remove(key: str, *arguments: Any, **named: Any) -> Any:
        try:
            return read(key, *arguments, **named)
        except Exception:  # Damage surfaces as almost any type of error.
            (folder / f"{key}-cache").unlink(missing_ok=True)
            return None, None

    setattr(compilation_cache, read.__name__, read_or_remove)


def bind_cpu_collectives(address: str) -> None:
    """Makes CPU collectives listen on one address.

    They would listen wherever the machine's name points, and JAX has no setting for it.
    """
    import jax
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax

    def cpu_client() -> Any:
        client = distributed.global_state.client
        assert client is not None
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=address))

    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)


def patient_numpy_handler() -> Any:
    """Returns Orbax's handler of NumPy arrays, changed to let all writes or reads end before it raises.

    Orbax abandons the rest at the first error, and each then prints a traceback.
    """
    import orbax.checkpoint as ocp

    class Patient(ocp.type_handlers.NumpyHandler):
        async def _background_serialize(self, values: Any, infos: Any, args: Any = None) -> None:
            write = super()._background_serialize
            await _to_the_end(
                write([value], [info], [arg]) for value, info, arg in zip(values, infos, args, strict=True)
            )

        async def deserialize(self, infos: Any, args: Any = None) -> list[Any]:
            read = super().deserialize
            arrays = await _to_the_end(read([info], args and [args[at]]) for at, info in enumerate(infos))
            return [array for (array,) in arrays]

    return Patient()


async def _to_the_end(calls: Iterable[Awaitable[Any]]) -> list[Any]:
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
