"""Networks, states and batches without a run folder."""

import dataclasses
import functools

import jax
import numpy as np

from mtl_jax.data.batches import join_tasks, task_batch
from mtl_jax.devices import Devices, to_host
from mtl_jax.training.checks import with_defaults
from mtl_jax.training.compiling import steps_of
from mtl_jax.training.corpus import Corpus
from mtl_jax.training.setup import Setup
from mtl_jax.training.step import Trainer


def drawn(shapes):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)


@dataclasses.dataclass
class Harness:
    config: object

    def __post_init__(self):
        self.config = with_defaults(self.config)
        self.setup = Setup.fresh(self.config, Corpus.load(self.config))
        self.layout, self.network = self.setup.blueprint.members[0]
        self.trainer = Trainer.from_config(self.network, self.config)

    @functools.cached_property
    def random_params(self):
        """Every array drawn by NumPy, so that no zero hides a mistake and nothing is compiled."""
        return drawn(jax.eval_shape(self.network.init, jax.random.key(0), self.setup.first_params()))

    @functools.cached_property
    def random_side(self):
        """Of the shared/private framework."""
        return drawn(jax.eval_shape(self.network.init_side, jax.random.key(0), {}))

    def batch(self, names, rows=(0, 1, 2), size=4, length=24):
        """Of tasks of one group."""
        parts = []
        for name in names:
            group, place = self.layout.locate(name)
            encoded = self.setup.training_rows[name]
            parts.append(task_batch(self.layout.tasks[name], place, encoded, np.array(rows), size, length))
        return group, join_tasks(parts)

    def terms(self, params, group, batch):
        params = self.network.own_rows(params, group, batch.task)
        return self.network.terms(params, self.random_side, group, batch, None)

    def states(self, steps, devices=1):
        """The state before training and after each step, on the host, each with its step's tasks."""
        devices = Devices.local(devices)
        feed, compiled = self.setup.feeds(len(devices))[0], steps_of(self.trainer, devices)
        state = devices.replicate(compiled.init(feed.seed, self.setup.first_params()))
        yield to_host(state), []
        for step in range(steps):
            inputs = feed[step]
            if not compiled.ready_for(inputs):
                compiled.compile_from(state, dataclasses.replace(feed, steps=steps), step)
            state, _ = compiled(state, inputs)
            yield to_host(state), inputs.tasks
