"""Several trained models as one: those that `auto` chose for different tasks."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.examples import Examples
from mtl_jax.inference.inputs import Input
from mtl_jax.inference.model import Model
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.independent import Independent
from mtl_jax.tasks import Task


class Combined(Model):
    def __init__(self, config: Config, by_task: Mapping[str, Model]) -> None:
        self._config, self._by_task = config, by_task
        self._served: dict[Model, tuple[str, ...]] = {}
        for name, model in by_task.items():
            self._served[model] = (*self._served.get(model, ()), name)

    @property
    def config(self) -> Config:
        return self._config

    @functools.cached_property
    def tasks(self) -> dict[str, Task]:
        return {name: model.tasks[name] for name, model in self._by_task.items()}

    @property
    def module(self) -> Any:
        return Independent(tuple(model.module for model in self._served), tuple(self._served.values()))

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        for place, model in enumerate(self._served):
            for collection, own in model.variables.items():
                variables.setdefault(collection, {})[f"models_{place}"] = own
        return variables

    def trained_on_dev(self, task: str) -> bool:
        return self._by_task[task].trained_on_dev(task)

    def tokenize(self, task: str, inputs: Iterable[Input]) -> dict[str, np.ndarray]:
        return self._by_task[self.task(task).name].tokenize(task, inputs)

    def compile(self, tasks: Iterable[str] | None = None) -> Model:
        for model, own in self._by_model(self.select(tasks)).items():
            model.compile([task.name for task in own])
        return self

    def each(self, examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        return {name: self.predictions(self.tasks[name], own) for name, own in examples.items()}

    def _teams(self, tasks: Iterable[Task]) -> list[list[Task]]:
        return [team for model, own in self._by_model(tasks).items() for team in model._teams(own)]

    def _together(self, team: list[Task], examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        return self._by_task[team[0].name]._together(team, examples)

    def _by_model(self, tasks: Iterable[Task]) -> dict[Model, list[Task]]:
        grouped: dict[Model, list[Task]] = {}
        for task in tasks:
            grouped.setdefault(self._by_task[task.name], []).append(task)
        return grouped
