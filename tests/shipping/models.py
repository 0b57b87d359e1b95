"""Models with random weights, in which no zero hides a mistake, and inputs of every awkward shape."""

import dataclasses

import jax
import numpy as np
import pytest

from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.setup import Setup
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.system.devices import Devices
from tests.harness import corpus_of, drawn

_SENTENCES = "Acme made a very good kettle . But the lid from Blue Heron is not great ! " * 5
LONG = " ".join(np.random.default_rng(0).permutation(_SENTENCES.split()))  # Repeats would give a parser ties.
TEXTS = ["the plot is very good", "", "Zenith Works sells a DULL knife, née 😀", "pan", LONG]
PAIRS = [(TEXTS[0], TEXTS[2]), ("", "pan"), (LONG, TEXTS[0])]


def random_model(config, scale=1):
    config = with_defaults(config)
    spec = Setup.fresh(config, corpus_of(config)).spec
    tasks = {name: dataclasses.replace(task, temperature=1.7) for name, task in spec.tasks.items()}
    spec = dataclasses.replace(spec, tasks=tasks)

    def variables(stage):
        shapes = jax.eval_shape(stage.model.init, jax.random.key(0), *[np.ones((1, 1), np.int32)] * 2)
        return jax.tree.map(lambda array: array * scale if array.ndim > 1 else array, drawn(shapes))

    return Model(config, predictors_of(spec, variables, Devices.local(1)))


def questions(model):
    """The arguments of `predict_all` that cover all of a model's tasks."""
    by_inputs = [
        (inputs, [n for n, task in model.tasks.items() if task.pair == (inputs is PAIRS)])
        for inputs in (TEXTS, PAIRS)
    ]
    return [{"inputs": inputs, "tasks": tasks, "confidence": True} for inputs, tasks in by_inputs if tasks]


def assert_same(got, wanted, tolerance=1e-4):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    assert jax.tree.leaves(got) == pytest.approx(jax.tree.leaves(wanted), abs=tolerance)
