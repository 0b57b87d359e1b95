"""Compiles a config's longest steps for an accelerator, to say what they need and what would fit."""

import dataclasses
import logging
import math
from typing import Any

import jax
import numpy as np

from mtl_jax.config import Config, override
from mtl_jax.errors import UserError
from mtl_jax.experiment.resolve import Resolved, resolve
from mtl_jax.experiment.setup import Setup, trainer_of
from mtl_jax.models.base import EMBEDDING
from mtl_jax.planning.accelerators import Gpu, Tpu
from mtl_jax.planning.launches import count_launches, has_open_loop
from mtl_jax.system.devices import Devices
from mtl_jax.system.kernels import Kernels, use_kernels
from mtl_jax.training.compiling import CompiledSteps
from mtl_jax.training.data_loader import DataLoader
from mtl_jax.training.step import Trainer

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Compiled:
    """What a compiled step needs on one device.

    A TPU's compiler refuses a step that does not fit, and `memory_bytes` is then None.
    """

    length: int  # Padded.
    state_bytes: int  # The parameters, and what the optimiser and the rest keep.
    memory_bytes: int | None = None
    hlo: str = ""

    def fits(self, accelerator: Gpu | Tpu) -> bool:
        return self.memory_bytes is not None and self.memory_bytes <= accelerator.usable_bytes


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """One step of a stage's training, by its number."""

    trainer: Trainer
    loader: DataLoader
    number: int
    table: jax.ShapeDtypeStruct  # The embedding's.

    def compile(self, devices: Devices, split: int = 1) -> Compiled:
        """Compiles the step with its batch in `split` parts, whose gradients are accumulated."""
        config = override(self.loader.config, _split(self.loader.config, split))
        inputs = dataclasses.replace(self.loader, config=config)[self.number]
        length = max(batch.mask.shape[-1] for batch in inputs.batches.values())
        logger.info(f"Compiling a step of {config.train.batch_size} rows and {length} tokens.")
        steps = CompiledSteps(self.trainer, devices)
        state = steps.abstract(jax.eval_shape(self.trainer.init, self.loader.seed, {EMBEDDING: self.table}))
        needs = Compiled(length, sum(map(_bytes_on_one, jax.tree.leaves(state))))
        arguments = (state, devices.abstract(inputs.replicated), devices.abstract(inputs.batches, split=True))
        with use_kernels(Kernels(few_launches=True, bfloat16=True)):
            lowered = devices.spread_by_mesh(steps.step, donate=True, split=steps.split).lower(*arguments)
        try:
            compiled = lowered.compile()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return needs
        sizes = compiled.memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return dataclasses.replace(
            needs, memory_bytes=held + sizes.temp_size_in_bytes, hlo=compiled.as_text()
        )


def plan(config: Config, accelerator: Gpu | Tpu, count: int = 1) -> tuple[dict[str, Any], str]:
    """Returns what `mtl-jax plan --json` prints, and the optimised HLO of the step with the most launches."""
    resolved, on_gpu = resolve(config, on_cpu=False, devices=count), isinstance(accelerator, Gpu)
    if not (config := resolved.config).train.learning_rate:
        raise UserError(f"method {config.method} is fitted by a solver, so it has no training step to plan.")
    devices = Devices(tuple(accelerator.devices(count)), deterministic=on_gpu and config.train.deterministic)
    compiled = {step: step.compile(devices) for step in _longest_steps(resolved, count)}
    longest = max(compiled.values(), key=lambda needs: count_launches(needs.hlo) if needs.hlo else 0)
    largest = max(compiled, key=lambda step: compiled[step].memory_bytes or np.inf)
    fits, counted = compiled[largest].fits(accelerator), on_gpu and longest.hlo
    return {
        "accelerator": accelerator.name,
        "devices": count,
        "batch_size": config.train.batch_size,
        "accumulate": config.train.accumulate,
        "length": longest.length,
        "memory_bytes": compiled[largest].memory_bytes,
        "state_bytes": compiled[largest].state_bytes,
        "usable_bytes": accelerator.usable_bytes,
        "fits": fits,
        "kernel_launches": count_launches(longest.hlo) if counted else None,
        "usual_kernel_launches": count_launches(longest.hlo, "shortest") if counted else None,
        "open_loop": has_open_loop(longest.hlo),
        "instead": None if fits else _what_fits(largest, compiled[largest], accelerator, devices),
    }, longest.hlo


def trace_a_step(resolved: Resolved) -> None:
    """Traces a step of each mix of task groups on one CPU device. It finds what a model cannot do."""
    setup, devices = Setup.fresh(resolved.config, resolved.corpus), Devices((jax.devices("cpu")[0],))
    spec, loader = setup.spec, setup.data_loaders(1)[0]
    trainer = trainer_of(spec.stages[0], loader.config)
    steps = CompiledSteps(trainer, devices)
    table = jax.ShapeDtypeStruct((spec.vocabulary_size, spec.embedding_size), np.float32)
    state = steps.abstract(jax.eval_shape(trainer.init, loader.seed, {EMBEDDING: table}))
    step = devices.spread_by_mesh(steps.step, split=steps.split)
    firsts = map(loader.__getitem__, loader.first_of_each_shape(0))
    for inputs in {frozenset(inputs.batches): inputs for inputs in firsts}.values():
        jax.eval_shape(step, state, inputs.replicated, inputs.batches)


def _bytes_on_one(leaf: jax.ShapeDtypeStruct) -> int:
    return math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize


def _longest_steps(resolved: Resolved, devices: int) -> list[Step]:
    """Returns the longest step of each model and mix of task groups. Shorter ones need less."""
    setup = Setup.fresh(resolved.config, resolved.corpus)
    spec, longest = setup.spec, dict[Any, tuple[int, Step]]()
    table = jax.ShapeDtypeStruct((spec.vocabulary_size, spec.embedding_size), np.float32)
    for loader in setup.data_loaders(devices):
        trainer = trainer_of(spec.stages[loader.stage_index], loader.config)
        for number in loader.first_of_each_shape(0):
            batches = loader[number].batches
            key, size = (trainer, *batches), sum(batch.mask.size for batch in batches.values())
            if key not in longest or size > longest[key][0]:
                longest[key] = size, Step(trainer, loader, number, table)
    return [step for _, step in longest.values()]


def _what_fits(
    step: Step, needs: Compiled, accelerator: Gpu | Tpu, devices: Devices
) -> dict[str, Any] | None:
    """Returns the settings of the largest batch that fits, or None.

    It divides the config's batch, so that with accumulation a step keeps its examples.
    """
    size, tried = step.loader.config.train.batch_size, 1
    room = accelerator.usable_bytes - needs.state_bytes
    for split in (n for n in range(2, size // len(devices) + 1) if size % n == 0):
        # At best, all but the state shrinks with the batch. Only what may then fit is worth compiling.
        if room > 0 and ((needs.memory_bytes or 0) - needs.state_bytes) * tried / split <= room:
            needs, tried = step.compile(devices, split), split
            if needs.fits(accelerator):
                return {"set": _split(step.loader.config, split), "memory_bytes": needs.memory_bytes}
    return None


def _split(config: Config, parts: int) -> dict[str, int]:
    train = config.train
    return {"train.batch_size": train.batch_size // parts, "train.accumulate": train.accumulate * parts}
