"""Counts what a config compiles for a TPU, without one: `python -m benchmarks.lowering glue`.

Lowering does not prove that the TPU's own compiler takes a step.
"""

import argparse
import re
from typing import Any

import jax
import numpy as np

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.config import Config
from mtl_jax.experiment.resolve import resolve
from mtl_jax.experiment.setup import Setup, trainer_of
from mtl_jax.models.base import EMBEDDING
from mtl_jax.system.devices import Devices
from mtl_jax.system.kernels import use_kernels
from mtl_jax.training.compiling import CompiledSteps
from mtl_jax.training.kernel_choice import kernels_named

_OPERATION = re.compile(r'= "?(?:stablehlo|chlo|func|sdy)\.(\w+)|= (call) ')
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "collective_permute")


def lowered_for_tpu(config: Config, devices: Devices) -> dict[str, Any]:
    """Returns each shape's length, and the StableHLO text of the longest step with what it counts."""
    resolved = resolve(config, on_cpu=False)
    setup = Setup.fresh(resolved.config, resolved.corpus)
    spec, loader = setup.spec, setup.data_loaders(len(devices))[0]
    shapes = {
        inputs.shape: (max(batch.mask.shape[-1] for batch in inputs.batches.values()), inputs)
        for inputs in map(loader.__getitem__, loader.first_of_each_shape(0))
    }
    trainer, (_, inputs) = (
        trainer_of(spec.stages[0], loader.config),
        max(shapes.values(), key=lambda each: each[0]),
    )
    steps = CompiledSteps(trainer, devices)
    table = jax.ShapeDtypeStruct((spec.vocabulary_size, spec.embedding_size), np.float32)
    state = steps.abstract(jax.eval_shape(trainer.init, loader.seed, {EMBEDDING: table}))
    arguments = (state, devices.abstract(inputs.replicated), devices.abstract(inputs.batches, split=True))
    with use_kernels(kernels_named({"attention": "splash"}, on_cpu=False)):
        traced = devices.spread_by_mesh(steps.step, split=steps.split).trace(*arguments)
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    operations = ["".join(names) for names in _OPERATION.findall(text)]
    return {
        "lengths": sorted(length for length, _ in shapes.values()),
        "operations": len(operations),
        "collectives": sum(map(operations.count, _COLLECTIVES)),
        "text": text,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    counts = lowered_for_tpu(config_from(parser.parse_args()), Devices.local())
    print(f"{len(counts['lengths'])} shapes, of the lengths {counts['lengths']}.")
    print(f"The longest has {counts['operations']:,} operations and {counts['collectives']} collectives.")


if __name__ == "__main__":
    main()
