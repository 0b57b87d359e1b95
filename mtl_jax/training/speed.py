"""Measures how fast a stage trains, and how well it uses its devices, for each log line."""

import jax

from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.runs.logs import SPEED, Line
from mtl_jax.system.devices import Devices
from mtl_jax.training.progress import Progress

# The makers' figures for dense bfloat16, in TFLOP/s for one device, by how its `device_kind` begins.
_PEAKS = {
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
    "NVIDIA A100": 312,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H100 NVL": 835,
    "NVIDIA H100": 989,
    "NVIDIA H200 NVL": 835,
    "NVIDIA H200": 989,
}
_OPERATIONS_PER_WEIGHT = 6  # A product and a sum: once forwards and twice backwards (Kaplan et al. 2020).


def weights_per_token(stack: TaskStack, params: StackedParams) -> float:
    """Returns how many weights besides the embedding a main task reads, as a mean over those tasks."""
    total = 0.0
    for group in stack.main_groups:
        for name, by_row in stack.params_read(group).items():
            if name != EMBEDDING:
                total += sum(leaf.size for leaf in jax.tree.leaves(params[name])) * (
                    1 if by_row else group.size
                )
    return total / stack.main_tasks


class SpeedMeter:
    """Gives the speed of the steps since it was last read. Compiling and evaluation do not count."""

    def __init__(self, progress: Progress, weights: float, devices: Devices) -> None:
        self._last = (progress.step, progress.tokens, progress.step_seconds)
        self._weights, self._devices = weights, devices
        kind = devices.members[0].device_kind
        self._peak = next((peak for name, peak in _PEAKS.items() if kind.startswith(name)), None)

    def read(self, progress: Progress) -> Line:
        """Returns a log line's entries under `speed/`. Those that the devices cannot give are left out."""
        now = (progress.step, progress.tokens, progress.step_seconds)
        steps, tokens, seconds = (new - old for new, old in zip(now, self._last, strict=True))
        self._last, devices = now, self._devices
        teraflops = _OPERATIONS_PER_WEIGHT * self._weights * tokens / seconds / 1e12
        figures = {
            "step_seconds": seconds / steps,
            "tokens_per_second": tokens / seconds,
            "model_tflops": teraflops,
        }
        if self._peak:
            figures["mfu"] = teraflops / (self._peak * len(devices))
        memory = [devices.members[number].memory_stats() or {} for number in devices.local_numbers]
        if used := max(stats.get("peak_bytes_in_use", 0) for stats in memory):
            figures["device_memory_gb"] = used / 1e9
        return {SPEED + name: float(f"{value:.4g}") for name, value in figures.items()}
