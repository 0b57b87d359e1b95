"""Compiles a trainer's step for each shape of its inputs, and runs it on all devices."""

import concurrent.futures
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax

from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heap import HEAP
from mtl_jax.system.kernels import use_kernels
from mtl_jax.system.runtime import cores
from mtl_jax.training.data_loader import DataLoader, StepData
from mtl_jax.training.optimizer import Optimizer
from mtl_jax.training.shards import ShardedOptimizer
from mtl_jax.training.step import State, StepMetrics, Trainer

# The usual order keeps many operations ready at once, although each device has only one core to run them on.
_ON_CPU = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if jax.__version_info__ < (0, 11):  # There YNNPACK takes sums too, and writes out all their terms first.
    _ON_CPU["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"


class CompiledSteps:
    """Runs `Trainer.step` on the devices, with one executable for each shape of its inputs.

    Attributes:
        init: `Trainer.init`, compiled.
        step: The step of one device. With several devices its optimiser is sharded.
        split: For each field of `State`, whether it is split over the devices, and not replicated.
    """

    def __init__(self, trainer: Trainer, devices: Devices) -> None:
        self.init = jax.jit(trainer.init, compiler_options=devices.compiler_options)
        self.executables: dict[Any, Any] = {}
        self._devices, self._shards = devices, None
        if len(devices) > 1 and isinstance(trainer.optimizer, Optimizer):
            self._shards = ShardedOptimizer(**vars(trainer.optimizer), devices=len(devices))
            trainer = dataclasses.replace(trainer, optimizer=self._shards)
        self.step = trainer.step
        self.split = State._make(name == "optimizer" and bool(self._shards) for name in State._fields)
        self.function = devices.spread(self.step, donate=True, split=self.split)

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

    def whole(self, state: State) -> State:
        """Returns a placed state as whole arrays on the host. Every host must call it."""
        if not self._shards:
            return to_host(state)
        moments = self._shards.join(self._devices.gather(state.optimizer), state.params)
        return to_host(state._replace(optimizer=None))._replace(optimizer=moments)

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

    def compile_from(self, state: State, loader: DataLoader, step: int) -> None:
        """Compiles the shape of step number `step`.

        XLA does that on one core, so the other cores compile the shapes that come next.
        """
        most = 1 if self._devices.several_hosts else min(cores(), 4)
        missing = itertools.filterfalse(
            self.ready_for, map(loader.__getitem__, first_of_each_length(loader, step))
        )
        by_shape = {inputs.shape: inputs for inputs in itertools.islice(missing, most)}
        self.compile(state, list(by_shape.values()))

    def compile(self, state: State, steps: list[StepData]) -> None:
        """Compiles the shapes of these steps, in parallel."""
        options = _ON_CPU if self._devices.on_cpu else None
        with concurrent.futures.ThreadPoolExecutor(len(steps)) as pool, use_kernels(self._devices.kernels):
            jobs = {
                inputs.shape: pool.submit(self.function.lower(state, *self._place(inputs)).compile, options)
                for inputs in steps
            }
        self.executables |= {shape: job.result() for shape, job in jobs.items()}

    def _place(self, inputs: StepData) -> tuple[Any, Any]:
        return self._devices.replicate(inputs.replicated), self._devices.split(inputs.batches)


@functools.lru_cache(maxsize=4)
def compiled_steps(trainer: Trainer, devices: Devices) -> CompiledSteps:
    """Returns a trainer's compiled steps from a cache, so that equal stages and further seeds share them."""
    return CompiledSteps(trainer, devices)


def first_of_each_length(loader: DataLoader, step: int) -> Iterator[int]:
    """Yields the number of the first step of each padded length, from `step` to the end of its epoch."""
    per_epoch, seen = loader.schedule.steps_per_epoch, []
    for later in range(step, max(step + 1, min(loader.steps, step - step % per_epoch + per_epoch))):
        if (lengths := loader.schedule[later].lengths) not in seen:
            seen.append(lengths)
            yield later
