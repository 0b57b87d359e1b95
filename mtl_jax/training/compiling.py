"""Compiles a trainer's step for each shape of its inputs, and runs it on all devices."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from mtl_jax.models.stacking import StackedParams
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heap import HEAP
from mtl_jax.system.heartbeat import doing
from mtl_jax.system.kernels import use_kernels
from mtl_jax.system.runtime import cores
from mtl_jax.training.data_loader import StepData
from mtl_jax.training.optimizer import Optimizer
from mtl_jax.training.shards import ShardedOptimizer
from mtl_jax.training.step import State, StepMetrics, Trainer

_MOST_COMPILERS = 4  # Each may take a gigabyte.
# The usual order keeps many operations ready at once, although each device has only one core to run them on.
_ON_CPU = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if jax.__version_info__ < (0, 11):  # There YNNPACK takes sums too, and writes out all their terms first.
    _ON_CPU["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"


class CompiledSteps:
    """Runs `Trainer.step` on the devices, with one executable for each shape of its inputs.

    Attributes:
        step: The step of one device. With several devices its optimiser is sharded.
        split: For each field of `State`, whether it is split over the devices, and not replicated.
    """

    def __init__(self, trainer: Trainer, devices: Devices) -> None:
        self.executables: dict[Any, Any] = {}
        self._devices, self._shards = devices, None
        if len(devices) > 1 and isinstance(trainer.optimizer, Optimizer):
            self._shards = ShardedOptimizer(**vars(trainer.optimizer), devices=len(devices))
            trainer = dataclasses.replace(trainer, optimizer=self._shards)
        self.step = trainer.step
        self.split = State._make(name == "optimizer" and bool(self._shards) for name in State._fields)
        self.function = devices.spread(self.step, donate=True, split=self.split)
        self._start = devices.spread(lambda _, given, __: (trainer.init(*given), ()), split=self.split)

    def start(self, seed: np.ndarray, given: StackedParams) -> State:
        """Returns the first state on the devices, each of which makes only its shard of the moments."""
        devices, nothing = self._devices, State._make(() for _ in State._fields)
        with doing("making the model"):
            return self._start(
                nothing, devices.replicate((seed, given)), devices.split(np.zeros(len(devices)))
            )[0]

    def place(self, state: State) -> State:
        """Returns a state on the devices: replicated, but for a sharded optimiser's moments."""
        if not self._shards:
            return self._devices.replicate(state)
        moments = self._devices.split(self._shards.split(jax.device_get(state.optimizer)))
        return self._devices.replicate(state._replace(optimizer=None))._replace(optimizer=moments)

    def abstract(self, state: State) -> State:
        """Returns the shapes and shardings that `place` would give, without touching a device."""
        if not self._shards:
            return self._devices.abstract(state)
        moments = self._devices.abstract(jax.eval_shape(self._shards.split, state.optimizer), split=True)
        return self._devices.abstract(state)._replace(optimizer=moments)

    def on_host(self, state: State) -> tuple[State, Any]:
        """Returns a placed state on the host, and None.

        With several hosts, the state lacks a sharded optimiser's moments, and this host's shards come second.
        """
        if not self._shards:
            return to_host(state), None
        rest, shards = to_host(state._replace(optimizer=None)), self._devices.local_rows(state.optimizer)
        if self._devices.several_hosts and self._shards.adam:
            return rest, shards
        return rest._replace(optimizer=self._shards.join(shards, state.params)), None

    def __call__(self, state: State, inputs: StepData) -> tuple[State, StepMetrics]:
        """Runs a step that is compiled already, and returns the next state and metrics.

        `state` is donated.
        """
        if self._devices.on_cpu:  # There a queued step already holds all its scratch memory.
            jax.block_until_ready(state)
        HEAP.between_steps()
        return self.executables[inputs.shape](state, *self._place(inputs))

    def ready_for(self, inputs: StepData) -> bool:
        """Returns whether a step of this shape has been compiled."""
        return inputs.shape in self.executables

    @property
    def compilers(self) -> int:
        """How many programs are compiled at once. Several hosts must keep to one order."""
        return 1 if self._devices.several_hosts else min(cores(), _MOST_COMPILERS)

    def compile(
        self,
        state: State,
        steps: Iterable[StepData],
        others: Iterable[Any] = (),
        stopped: Callable[[], Any] = bool,
    ) -> None:
        """Compiles the shapes of these steps, and then `others`, which are lowered programs.

        XLA compiles on one core, so it works on several programs at once while the next is traced. Once
        `stopped()` is true, no more are begun.
        """
        options, jobs = _ON_CPU if self._devices.on_cpu else None, dict[Any, Any]()

        def compiled(lowered: Any, options: Any = None) -> Any:
            return None if stopped() else lowered.compile(options)

        with doing("compiling"), concurrent.futures.ThreadPoolExecutor(self.compilers) as pool:
            with use_kernels(self._devices.kernels):
                for inputs in steps:
                    if not (self.ready_for(inputs) or inputs.shape in jobs or stopped()):
                        lowered = self.function.lower(state, *self._place(inputs))
                        jobs[inputs.shape] = pool.submit(compiled, lowered, options)
            for lowered in () if stopped() else others:
                pool.submit(compiled, lowered)  # JAX keeps the result, and a fault shows when it is run.
        self.executables |= {shape: job.result() for shape, job in jobs.items() if job.result()}

    def _place(self, inputs: StepData) -> tuple[Any, Any]:
        return self._devices.replicate(inputs.replicated), self._devices.split_local(inputs.batches)


@functools.lru_cache(maxsize=4)
def compiled_steps(trainer: Trainer, devices: Devices) -> CompiledSteps:
    """Returns a trainer's compiled steps from a cache, so that equal stages and further seeds share them."""
    return CompiledSteps(trainer, devices)
