"""What a run trains on: told to the user, and recorded in `devices.json`."""

import dataclasses
import logging
from typing import Any

from mtl_jax.config import Config
from mtl_jax.errors import UserError
from mtl_jax.runs.files import DEVICES
from mtl_jax.runs.folder import Folder
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices
from mtl_jax.system.private_apis import has_nvidia_gpu, has_tpu
from mtl_jax.training.kernel_choice import DEFAULT_KERNELS, KernelTrial, kernels_named

logger = logging.getLogger(__name__)


def find_devices(config: Config, most: int | None) -> Devices:
    """All devices, or so many of the local ones."""
    devices = Devices.everywhere() if most is None else Devices.local(most)
    if devices.on_cpu and (has_nvidia_gpu() or has_tpu()):
        idle, extra = ("an NVIDIA GPU", "cuda13") if has_nvidia_gpu() else ("a TPU", "tpu")
        logger.warning(
            f"Training on the CPU, although this machine has {idle}. To use it, run "
            f'pip install ".[{extra}]" in a clone of mtl_jax, and unset JAX_PLATFORMS.'
        )
    check_kernels(config, devices)
    return dataclasses.replace(devices, deterministic=config.train.deterministic and devices.on_gpu)


def check_kernels(config: Config, devices: Devices) -> None:
    """Refuses a config that asks for cuDNN's kernels on other devices than NVIDIA GPUs."""
    for layer in DEFAULT_KERNELS:
        if getattr(config.model, f"{layer}_kernel") == "cudnn" and not devices.on_gpu:
            raise UserError(
                f"model.{layer}_kernel=cudnn needs an NVIDIA GPU, and this run has {devices.description}. "
                f"Set it to auto."
            )


@dataclasses.dataclass(frozen=True)
class Hardware:
    devices: Devices  # With the kernels set.
    kernels: dict[str, str]  # By layer.

    @classmethod
    def settle(cls, folder: Folder, trial: KernelTrial) -> "Hardware":
        """A run that resumes on a GPU keeps the kernels that it chose on one."""
        devices, kernels = trial.devices, dict(DEFAULT_KERNELS)
        if devices.on_gpu:
            before = hosts.on_process_zero(lambda: _record(folder))
            kernels = trial.choose(before["kernels"] if before.get("gpu") else {})
            devices = dataclasses.replace(devices, kernels=kernels_named(kernels, False))
        fused = "".join(f", with cuDNN's {layer} kernel" for layer in kernels if kernels[layer] == "cudnn")
        logger.info(f"Devices: {devices.description}{fused}.")
        return cls(devices, kernels)

    def record(self, folder: Folder) -> None:
        record = {"device": self.devices.description, "gpu": self.devices.on_gpu, "kernels": self.kernels}
        folder.store.write_json(DEVICES, record)


def trained_on(folder: Folder) -> dict[str, Any]:
    """For `results.json`: where the last steps ran. Older runs did not record it."""
    record = hosts.on_process_zero(lambda: _record(folder))
    return {key: record.get(key) for key in ("device", "kernels")}


def _record(folder: Folder) -> dict[str, Any]:
    return folder.store.read_json(DEVICES) if folder.store.exists(DEVICES) else {}
