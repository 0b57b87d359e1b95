"""A: linguistic hierarchies. POS, chunks and dependencies are supervised on shared layers 1, 2 and 3."""

import dataclasses

from mtl_jax.config import Config
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import TaskData
from mtl_jax.models.mechanisms.base import Mechanism
from mtl_jax.tasks import Task

LEVELS = {"pos": 1, "chunk": 2, "parse": 3}
_DECIDING = {"pos": "word_accuracy", "chunk": "word_accuracy", "parse": "uas"}


class Hierarchy(Mechanism):
    shared_layers = 3

    @classmethod
    def auxiliary_data(cls, config: Config, main: dict[str, TaskData]) -> dict[str, tuple[Task, TaskData]]:
        from mtl_jax.data.loading import load_auxiliary

        tasks = {}
        for name, data in load_auxiliary(config, main).items():
            source = config.auxiliary.chunks if name == "chunk" else config.auxiliary.treebank
            changes = {"weight": config.auxiliary.weight * source.weight, "metric": _DECIDING[name]}
            task = describe_task(name, data, source.model_copy(update=changes))
            tasks[name] = (dataclasses.replace(task, level=LEVELS[name]), data)
        return tasks
