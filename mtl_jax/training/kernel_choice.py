"""Decides whether a run on NVIDIA GPUs uses cuDNN's kernels, which must prove both right and faster."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable

import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.errors import UserError
from mtl_jax.layers.agreement import Probe, attention_probe, lstm_probe, relative_error
from mtl_jax.models.stacking import StackedParams
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.kernels import Kernels
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.data_loader import DataLoader
from mtl_jax.training.step import Trainer

logger = logging.getLogger(__name__)

DEFAULT_KERNELS = {
    "lstm": "scan",
    "attention": "plain",
}  # Ours, by layer.
_TOLERANCE = 0.05  # Rounding to TF32 or bfloat16 stays well within this, and a wrong kernel does not.
_TIMED_STEPS = 5


def kernels_named(names: dict[str, str], on_cpu: bool) -> Kernels:
    """Returns the `Kernels` for a kernel's name by layer, such as `{"lstm": "cudnn"}`."""
    return Kernels(not on_cpu, **{f"cudnn_{layer}": name == "cudnn" for layer, name in names.items()})


@dataclasses.dataclass
class KernelTrial:
    """Checks and times cuDNN's kernels. Its steps use a separate state, so they do not change the run."""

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
            if asked == "auto" and not self._obstacle(layer):
                if layer in kept:
                    chosen[layer] = kept[layer]
                elif self._probes[layer] and self._cudnn_wins(layer, chosen):
                    chosen[layer] = "cudnn"
            elif asked == "cudnn":
                if obstacle := self._obstacle(layer) or self._fault(layer):
                    raise UserError(f"model.{layer}_kernel=cudnn cannot serve: {obstacle}. Set it to auto.")
                chosen[layer] = asked
        return chosen

    def _obstacle(self, layer: str) -> str | None:
        """Returns the reason, if any, why the config or the devices rule cuDNN out."""
        model = self.config.model
        if not self.devices.on_gpu:
            return f"it needs an NVIDIA GPU, and this run has {self.devices.description}"
        if self.trainer.algorithm.second_order:
            return (
                f"train.algorithm={self.config.train.algorithm} takes second derivatives, which cuDNN lacks"
            )
        if self.config.train.deterministic:
            return "train.deterministic rules it out"
        if layer == "attention" and (model.dtype != "bfloat16" or model.dropout):
            return "it needs model.dtype=bfloat16 and model.dropout=0"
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
        return {
            "lstm": [lstm_probe(*sizes) for sizes in sorted(lstms)],
            "attention": [attention_probe(causal=self.config.model.causal)] if attends else [],
        }

    def _fault(self, layer: str) -> str | None:
        """Returns what is wrong with cuDNN's results, if anything.

        Every host checks its own GPU, and all get the same verdict.
        """
        if not self._probes[layer]:
            return f"the model has no {layer} layer"
        ours, cudnn = kernels_named({}, False), kernels_named({layer: "cudnn"}, False)
        try:
            error = max(relative_error(probe.run(cudnn), probe.run(ours)) for probe in self._probes[layer])
            fault = None if error < _TOLERANCE else f"its values or gradients are off by {error:.0%}"
        except Exception as failure:  # The CUDA libraries raise no narrower type.
            fault = _first_line(failure)
        return (fault or "it failed on another host") if hosts.any_host(bool(fault)) else None

    def _cudnn_wins(self, layer: str, chosen: dict[str, str]) -> bool:
        logger.info(
            f"Trying cuDNN's {layer} kernel. model.{layer}_kernel={DEFAULT_KERNELS[layer]} skips this."
        )
        if not (fault := self._fault(layer)):
            seconds, norm = self._time(chosen)
            try:
                cudnn_seconds, cudnn_norm = self._time(chosen | {layer: "cudnn"})
            except Exception as failure:
                fault = _first_line(failure)
            else:
                if math.isclose(cudnn_norm, norm, rel_tol=_TOLERANCE):
                    logger.info(
                        f"A step takes {1e3 * cudnn_seconds:.1f} ms with it, {1e3 * seconds:.1f} without."
                    )
                    return hosts.on_process_zero(lambda: cudnn_seconds < seconds)
                fault = f"a step's gradient has the norm {cudnn_norm:.4g} with it and {norm:.4g} without"
        logger.warning(f"cuDNN's {layer} kernel is not used: {fault}.")
        return False

    def _time(self, names: dict[str, str]) -> tuple[float, float]:
        """Returns the seconds that a step of median length takes, and the norm of its first gradient."""
        devices = dataclasses.replace(self.devices, kernels=kernels_named(names, False))
        steps = compiled_steps(self.trainer, devices)  # The run then finds the winner's step compiled.
        first_steps = sorted(
            (self.loader[n] for n in range(min(self.loader.steps, 15))), key=lambda step: step.tokens
        )
        inputs = first_steps[len(first_steps) // 2]
        state = steps.place(steps.init(self.loader.seed, self._initial_params))
        if not steps.ready_for(inputs):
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
