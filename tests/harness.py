"""Models, states and batches without a run folder."""

import dataclasses
import functools

import jax
import numpy as np

from mtl_jax.data.batches import join_tasks, task_batch
from mtl_jax.data.corpus import Corpus
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.setup import Setup, trainer_of
from mtl_jax.losses import Clock
from mtl_jax.methods import method_of
from mtl_jax.system.devices import Devices
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.objective import Objective


def corpus_of(config):
    """With any auxiliary tasks."""
    return method_of(config).corpus(config, Corpus.load(config))


def drawn(shapes):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)


@dataclasses.dataclass
class Harness:
    """Its parameters are by name, as the model has them, with any regulariser's beside them."""

    config: object

    def __post_init__(self):
        self.config = with_defaults(self.config)
        self.setup = Setup.fresh(self.config, corpus_of(self.config))
        stage = self.setup.spec.stages[0]
        self.layout, self.model, self.stack = stage.layout, stage.model, stage.stack
        self.trainer = trainer_of(stage, self.config)

    @functools.cached_property
    def random_state(self):
        """Every array drawn by NumPy, so that no zero hides a mistake and nothing is compiled."""
        return drawn(jax.eval_shape(self.trainer.init, np.zeros(2, np.uint32), self.setup.initial_params()))

    @functools.cached_property
    def random_params(self):
        return self.by_name(self.random_state.params)

    def by_name(self, units):
        return self.stack.unstack(units, self.layout.names)

    def one_batch(self, name, rows=(0, 1, 2), size=4, length=24):
        task, encoded = self.layout.tasks[name], self.setup.training_rows[name]
        return task_batch(task, self.layout.indices[name], encoded, np.array(rows), size, length)

    def batch(self, names, *arguments, **options):
        """Of tasks of one group."""
        batches = [self.one_batch(name, *arguments, **options) for name in names]
        return self.layout.group_of[names[0]], join_tasks(batches)

    def values(self, params, group, batch, progress=1.0):
        """Each term [K, ...] as a training step finds it, without dropout."""
        units = self.stack.stack(params, self.layout.names)
        weights = jax.numpy.array([self.layout.tasks[name].weight for name in self.layout.names])
        regularisers, states = dict(self.trainer.regularisers), self.random_state.regularisers
        objective = Objective(self.stack, regularisers, states, weights, Clock(0, progress, 1))
        own = self.stack.select_tasks(units, group, batch.task)
        return objective.values(own, self.stack.tables(units), group, batch, None)

    def predict(self, params, group, batch):
        units = self.stack.stack(params, self.layout.names)
        own, tables = self.stack.select_tasks(units, group, batch.task), self.stack.tables(units)
        return self.stack.map_tasks(lambda apply, batch: apply("predict", batch), own, tables, group, batch)

    def forward(self, params, name, batch):
        """The module itself, on one task's batch."""
        return jax.jit(lambda p, b: self.model.apply({"params": p}, b, name, method="forward"))(params, batch)

    def states(self, steps, devices=1):
        """The state before training and after each step, on the host, each with its step's tasks."""
        devices = Devices.local(devices)
        loader, compiled = (
            self.setup.data_loaders(len(devices), on_cpu=True)[0],
            compiled_steps(self.trainer, devices),
        )
        state = compiled.start(loader.seed, self.setup.initial_params())
        yield compiled.on_host(state)[0], []
        for step in range(steps):
            inputs = loader[step]
            compiled.compile(state, [inputs])
            state, _ = compiled(state, inputs)
            yield compiled.on_host(state)[0], inputs.tasks
