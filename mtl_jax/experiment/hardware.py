"""What a run trains on: told to the user, and recorded in `devices.json`."""

import dataclasses
import logging
from typing import Any

from mtl_jax.config import Config
from mtl_jax.errors import UserError
from mtl_jax.runs.files import DEVICES
from mtl_jax.runs.folder import Folder
from mtl_jax.system import hosts
from mtl_jax.system.devices import DeviceRequest, Devices
from mtl_jax.system.kernels import product_type, use_kernels
from mtl_jax.system.private_apis import has_nvidia_gpu, tpu_chips
from mtl_jax.training.kernel_choice import DEFAULT_KERNELS, MAKERS, KernelTrial, kernels_named, lacking_device

logger = logging.getLogger(__name__)


def find_devices(config: Config, most: int | None) -> Devices:
    """All devices, or so many of the local ones."""
    devices = Devices.everywhere() if most is None else Devices.local(most)
    if devices.on_cpu and (has_nvidia_gpu() or tpu_chips()):
        idle, extra = ("an NVIDIA GPU", "cuda13") if has_nvidia_gpu() else ("a TPU", "tpu")
        logger.warning(
            f"Training on the CPU, although this machine has {idle}. To use it, run "
            f'pip install ".[{extra}]" in a clone of mtl_jax, and unset JAX_PLATFORMS.'
        )
    check_kernels(config, devices)
    return dataclasses.replace(devices, deterministic=config.train.deterministic and devices.on_gpu)


def check_kernels(config: Config, devices: Devices | DeviceRequest) -> None:
    """Refuses a config that asks for a fused kernel on devices that cannot run it."""
    for layer in DEFAULT_KERNELS:
        asked = getattr(config.model, f"{layer}_kernel")
        if lacking := lacking_device(asked, devices):
            raise UserError(f"model.{layer}_kernel={asked} {lacking}. Set it to auto.")


@dataclasses.dataclass(frozen=True)
class Hardware:
    devices: Devices  # With the kernels set.
    kernels: dict[str, str]  # By layer.
    dtype: str  # Of the training steps' products.

    @classmethod
    def settle(cls, folder: Folder, trial: KernelTrial) -> "Hardware":
        """Chooses the kernels. A run that resumes on the same kind of accelerator keeps its choice."""
        devices, kernels = trial.devices, dict(DEFAULT_KERNELS)
        if devices.on_gpu or devices.on_tpu:
            before = hosts.on_process_zero(lambda: _record(folder))
            kernels = trial.choose(
                before["kernels"] if before.get("gpu" if devices.on_gpu else "tpu") else {}
            )
        devices = dataclasses.replace(
            devices, kernels=kernels_named(kernels, not (devices.on_gpu or devices.on_tpu))
        )
        with use_kernels(devices.kernels):
            dtype = product_type(trial.config.model.dtype).name
        fused = [f"with {MAKERS[name]} {layer} kernel" for layer, name in kernels.items() if name in MAKERS]
        logger.info(f"Devices: {', '.join([devices.description, f'in {dtype}', *fused])}.")
        return cls(devices, kernels, dtype)

    def record(self, folder: Folder) -> None:
        devices = self.devices
        record = {"device": devices.description, "gpu": devices.on_gpu, "tpu": devices.on_tpu}
        folder.store.write_json(DEVICES, record | {"kernels": self.kernels, "dtype": self.dtype})


def trained_on(folder: Folder) -> dict[str, Any]:
    """For `results.json`: where the last steps ran. Older runs did not record it."""
    record = hosts.on_process_zero(lambda: _record(folder))
    return {key: record.get(key) for key in ("device", "kernels", "dtype")}


def _record(folder: Folder) -> dict[str, Any]:
    return folder.store.read_json(DEVICES) if folder.store.exists(DEVICES) else {}
