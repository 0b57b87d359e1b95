"""Decides whether a run uses fused kernels, cuDNN's or splash attention, if they prove right and faster."""

import dataclasses
import functools
import logging
import math
import os
import time
from collections.abc import Callable

import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.errors import UserError
from mtl_jax.layers import splash
from mtl_jax.layers.agreement import Probe, attention_probe, lstm_probe, relative_error
from mtl_jax.models.stacking import StackedParams
from mtl_jax.system import hosts
from mtl_jax.system.devices import DeviceRequest, Devices, to_host
from mtl_jax.system.kernels import Kernels
from mtl_jax.system.runtime import has_bfloat16
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.data_loader import DataLoader
from mtl_jax.training.step import Trainer

logger = logging.getLogger(__name__)

DEFAULT_KERNELS = {"lstm": "scan", "attention": "plain"}  # Ours, by layer.
MAKERS = {"cudnn": "cuDNN's", "splash": "the TPU's"}  # Of the fused kernels.
_TOLERANCE = 0.05  # Rounding to TF32 or bfloat16 stays well within this, and a wrong kernel does not.
_TIMED_STEPS = 5


def kernels_named(names: dict[str, str], on_cpu: bool) -> Kernels:
    """Returns the `Kernels` for a kernel's name by layer, such as `{"lstm": "cudnn"}`."""
    fused = {f"{name}_{layer}": True for layer, name in names.items() if name in MAKERS}
    allowed = os.environ.get("MTL_JAX_BFLOAT16") != "0"
    return Kernels(not on_cpu, bfloat16=allowed and (not on_cpu or has_bfloat16()), **fused)


def lacking_device(kernel: str, devices: Devices | DeviceRequest) -> str | None:
    """Returns why these devices cannot run the kernel of this name, if they cannot."""
    needed = {"cudnn": (devices.on_gpu, "an NVIDIA GPU"), "splash": (devices.on_tpu, "a TPU")}
    present, device = needed.get(kernel, (True, ""))
    return None if present else f"needs {device}, and this run has {devices.description}"


@dataclasses.dataclass
class KernelTrial:
    """Checks and times the fused kernels. Its steps use a separate state, so they do not change the run."""

    trainer: Trainer
    loader: DataLoader
    devices: Devices
    initial_params: Callable[[], StackedParams]

    @property
    def config(self) -> Config:
        return self.loader.config

    def choose(self, kept: dict[str, str]) -> dict[str, str]:
        """Returns the name of each layer's kernel.

        `kept` is the choice of an earlier start on like devices.
        """
        chosen = dict(DEFAULT_KERNELS)
        for layer in DEFAULT_KERNELS:
            asked = getattr(self.config.model, f"{layer}_kernel")
            fused = "splash" if layer == "attention" and self.devices.on_tpu else "cudnn"
            if asked == "auto" and not self._obstacle(layer, fused):
                if layer in kept:
                    chosen[layer] = kept[layer]
                elif self._probes[layer] and self._wins(layer, fused, chosen):
                    chosen[layer] = fused
            elif asked in MAKERS:
                if obstacle := self._obstacle(layer, asked) or self._fault(layer, asked):
                    raise UserError(f"model.{layer}_kernel={asked} cannot serve: {obstacle}. Set it to auto.")
                chosen[layer] = asked
        return chosen

    def _obstacle(self, layer: str, kernel: str) -> str | None:
        """Returns the reason, if any, why the config or the devices rule a fused kernel out."""
        model, train = self.config.model, self.config.train
        if lacking := lacking_device(kernel, self.devices):
            return f"it {lacking}"
        if self.trainer.algorithm.second_order:
            return f"train.algorithm={train.algorithm} takes second derivatives, which it lacks"
        if train.deterministic and kernel == "cudnn":
            return "train.deterministic rules it out"
        if layer == "attention" and model.dropout and model.attention_dropout != 0:
            return "it needs model.attention_dropout=0"
        if layer == "attention" and kernel == "cudnn" and model.dtype == "float32":
            return "it needs bfloat16, and model.dtype is float32"
        return None

    @functools.cached_property
    def _initial_params(self) -> StackedParams:
        return self.initial_params()

    @functools.cached_property
    def _probes(self) -> dict[str, list[Probe]]:
        """A small test case for each LSTM size and for attention.

        The parameters' names show which there are, in a user's encoder too.
        """
        state = jax.eval_shape(self.trainer.init, self.loader.seed, self._initial_params)
        leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state.params)}
        lstms = {
            (leaf.shape[-2], path.replace("forward_", "reverse_") in leaves)
            for path, leaf in leaves.items()
            if "forward_recurrent" in path
        }
        attends = any("query_key_value" in path for path in leaves)
        length = splash.BLOCK if self.devices.on_tpu else 20
        return {
            "lstm": [lstm_probe(*sizes) for sizes in sorted(lstms)],
            "attention": [attention_probe(causal=self.config.model.causal, length=length)] if attends else [],
        }

    def _fault(self, layer: str, kernel: str) -> str | None:
        """Returns what is wrong with a fused kernel's results, if anything.

        Every host checks its own device, and all get the same verdict.
        """
        if not self._probes[layer]:
            return f"the model has no {layer} layer"
        ours, fused = kernels_named({}, False), kernels_named({layer: kernel}, False)
        try:
            error = max(relative_error(probe.run(fused), probe.run(ours)) for probe in self._probes[layer])
            fault = None if error < _TOLERANCE else f"its values or gradients are off by {error:.0%}"
        except Exception as failure:  # The devices' libraries raise no narrower type.
            fault = _first_line(failure)
        return (fault or "it failed on another host") if hosts.any_host(bool(fault)) else None

    def _wins(self, layer: str, kernel: str, chosen: dict[str, str]) -> bool:
        skipping = f"model.{layer}_kernel={DEFAULT_KERNELS[layer]}"
        logger.info(f"Trying {MAKERS[kernel]} {layer} kernel. {skipping} skips this.")
        if not (fault := self._fault(layer, kernel)):
            seconds, norm = self._time(chosen)
            try:
                fused_seconds, fused_norm = self._time(chosen | {layer: kernel})
            except Exception as failure:
                fault = _first_line(failure)
            else:
                if math.isclose(fused_norm, norm, rel_tol=_TOLERANCE):
                    logger.info(
                        f"A step takes {1e3 * fused_seconds:.1f} ms with it, {1e3 * seconds:.1f} without."
                    )
                    return hosts.on_process_zero(lambda: fused_seconds < seconds)
                fault = f"a step's gradient has the norm {fused_norm:.4g} with it and {norm:.4g} without"
        logger.warning(f"The {kernel} {layer} kernel is not used: {fault}.")
        return False

    def _time(self, names: dict[str, str]) -> tuple[float, float]:
        """Returns the seconds that a step takes, and the norm of its first gradient.

        The step is of median length or, since splash attention serves only long rows, on a TPU the longest.
        """
        devices = dataclasses.replace(self.devices, kernels=kernels_named(names, False))
        steps = compiled_steps(self.trainer, devices)  # The run then finds the winner's step compiled.
        first_steps = sorted(
            (self.loader[n] for n in range(min(self.loader.steps, 15))), key=lambda step: step.tokens
        )
        inputs = first_steps[len(first_steps) // 2]
        if self.devices.on_tpu:
            shapes = map(self.loader.__getitem__, self.loader.first_of_each_shape(0))
            inputs = max(
                shapes, key=lambda step: max(batch.mask.shape[-1] for batch in step.batches.values())
            )
        state = steps.start(self.loader.seed, self._initial_params)
        steps.compile(state, [inputs])
        state, logged = steps(state, inputs)
        norm, times = float(to_host(logged).metrics["gradient_norm"]), []
        for _ in range(_TIMED_STEPS):
            began = time.perf_counter()
            state, _ = jax.block_until_ready(steps(state, inputs))
            times.append(time.perf_counter() - began)
        return float(np.median(times)), norm


def _first_line(failure: Exception) -> str:
    return f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0][:300]}".rstrip(".")
