"""Settings of the whole process that make JAX faster. The command line makes them; the library never does."""

import contextlib
import functools
import importlib.util
import os
import pkgutil
import platform
from collections.abc import Iterator
from pathlib import Path

from mtl_jax.system.heap import HEAP
from mtl_jax.system.places import cache_folder
from mtl_jax.system.private_apis import has_nvidia_gpu, hide_cuda_traceback, repair_cache_entries

_MOST_CPU_DEVICES = 4  # Beyond this, a batch of 32 leaves each too few rows.


def cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_devices(cores: int) -> int:
    """Returns how many CPU devices JAX should have on so many cores."""
    return min(cores, _MOST_CPU_DEVICES)


@functools.cache
def configure() -> None:
    """Turns on the compilation cache and, on a CPU, tunes XLA and the allocator. What you have set stays.

    Call it before JAX first computes. Later, only the cache and the allocator can change.
    """
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        repair_cache_entries(cache_folder() / "compiled")
    flags, platforms = os.environ.get("XLA_FLAGS", ""), jax.config.values["jax_platforms"]
    if not _cpu_only(platforms):
        if has_nvidia_gpu() and "shard_autotuning" not in flags:
            # Hosts would share out the tuning of a step, and wait a day for one that has it in its cache.
            os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_shard_autotuning=false"
        return
    if _plugins():  # The extra `plan` installs JAX's CUDA plugin, which logs a traceback without a GPU.
        jax.config.update("jax_platforms", platforms or "cpu")
        hide_cuda_traceback()
    if platform.machine() == "x86_64" and "prefer_vector_width" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512"
    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in flags:
        # An LSTM's small products do not spread over cores, but the rows of a batch do.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_devices(cores()))
    HEAP.keep_freed_memory()


@functools.cache
def configure_for(platform: str, devices: int) -> None:
    """Configures a cluster's worker, which fails without the `cpu`, `gpu` or `tpu` that it was promised."""
    import jax

    jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}[platform])
    if platform == "cpu":
        jax.config.update("jax_num_cpu_devices", devices)
    configure()


@contextlib.contextmanager
def compilation_cache_in(folder: str) -> Iterator[None]:
    """Moves the compilation cache to a path or `gs://` URL for a while, if `configure` set its place."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    def move(to: str) -> None:
        compilation_cache.set_cache_dir(to)
        compilation_cache.reset_cache()

    with contextlib.ExitStack() as stack:
        if (before := jax.config.values["jax_compilation_cache_dir"]) == str(cache_folder() / "compiled"):
            move(folder)
            stack.callback(move, before)
        yield


def has_bfloat16() -> bool:
    """Returns whether the CPU has instructions that multiply in bfloat16. Only Linux on x86 says so."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


def _cpu_only(platforms: str | None) -> bool:
    """Returns whether JAX will use only the CPU, going by its plugins. Asking JAX would start it."""
    if platforms:
        return platforms.startswith("cpu")
    usable = [name for name in _plugins() if not name.startswith("xla_cuda") or has_nvidia_gpu()]
    return not usable and importlib.util.find_spec("libtpu") is None


def _plugins() -> list[str]:
    spec = importlib.util.find_spec("jax_plugins")
    return [plugin.name for plugin in pkgutil.iter_modules(spec.submodule_search_locations)] if spec else []
