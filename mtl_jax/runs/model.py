"""A trained model, from a run's best checkpoint or from an export."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax.config import Config
from mtl_jax.config.loading import import_modules
from mtl_jax.data.batches import task_batch
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.spans import in_characters
from mtl_jax.data.tokens.words import split_words
from mtl_jax.devices import Devices
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.base import TABLES
from mtl_jax.models.independent import Independent
from mtl_jax.runs.blueprint import Blueprint
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.predictor import Predictor
from mtl_jax.runs.scoring import Outcome
from mtl_jax.runs.storage import Store
from mtl_jax.tasks import Task

Input = str | Sequence[str]  # A text, a pair of texts, or the words of a sentence to tag.
_CHUNK_ROWS, _CHUNK_CHARACTERS = 4096, 8_000_000


class Model:
    def __init__(self, blueprint: Blueprint, load: Callable[[int], dict[str, Any]], devices: Devices) -> None:
        """Use `mtl_jax.load`. `load` gives one member's Flax variables."""
        self.blueprint, self._load, self._devices = blueprint, load, devices
        self._loaded: dict[int, Predictor] = {}

    @property
    def config(self) -> Config:
        return self.blueprint.config

    @property
    def tasks(self) -> dict[str, Task]:
        return self.blueprint.tasks

    @property
    def module(self) -> Any:
        """The Flax module that was trained. If each task has its own, one that holds them all."""
        members, served = self.blueprint.members, self.blueprint.served
        if self._is_one_model:
            return members[0].model
        return Independent(tuple(members[number].model for number in served), tuple(served.values()))

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """For `module.apply`."""
        if self._is_one_model:
            return self._load(0)
        variables: dict[str, Any] = {}
        for place, number in enumerate(self.blueprint.served):
            for collection, own in self._load(number).items():
                variables.setdefault(collection, {})[f"models_{place}"] = own
        return variables

    @property
    def _is_one_model(self) -> bool:
        return not (self.config.sharing.independent or self.config.train.fine_tune_epochs)

    def tokenize(self, task: str, inputs: Iterable[Input]) -> dict[str, np.ndarray]:
        """`tokens`, `mask` and `marks` for `module.apply`, padded to the longest input."""
        described = self.task(task)
        if not (items := [item for chunk in _chunks(inputs) for item in chunk]):
            raise UserError("tokenize takes a list of one input or more.")
        rows = self.blueprint.preprocessor.encode(described, _as_examples(described, items))
        batch = task_batch(described, 0, rows, np.arange(len(rows)), len(rows), max(1, rows.longest.max()))
        return {"tokens": batch.tokens, "mask": batch.mask, "marks": batch.marks}

    def task(self, name: str) -> Task:
        if name not in self.tasks:
            raise UserError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def predict(self, task: str, inputs: Iterable[Input]) -> list[dict[str, Any]]:
        """One dict per input, as `mtl-jax predict` prints them."""
        return list(self.stream(task, inputs))

    def stream(self, task: str, inputs: Iterable[Input]) -> Iterator[dict[str, Any]]:
        """`predict` in bounded memory."""
        described = self.task(task)
        kind = kind_of(described)
        for chunk in _chunks(inputs):
            examples = _as_examples(described, chunk)
            answers = kind.answers(described, examples, self.predictions(described, examples))
            for item, answer in zip(chunk, answers, strict=True):
                if isinstance(item, str) and (spans := kind.spans(described, answer)) is not None:
                    found = in_characters(item, spans)
                    answer["spans"] = [
                        span._asdict() | {"text": item[span.start : span.end]} for span in found
                    ]
                yield answer

    def evaluate(self, task: str, examples: Examples) -> dict[str, float]:
        return self.outcome(task, examples).scores(self.task(task))

    def outcome(self, task: str, examples: Examples) -> Outcome:
        return Outcome.of(self.task(task), examples, self.predictions(self.task(task), examples))

    def predictions(self, task: Task, examples: Examples) -> Predictions:
        number, preprocessor = self.blueprint.member_of(task.name), self.blueprint.preprocessor
        if number not in self._loaded:
            if self.blueprint.pretrained:
                self._loaded.clear()  # Whole encoders, one per task, may not fit together.
            member = self.blueprint.members[number]
            variables = member.model.for_inference(self._load(number))
            params = member.stack.stack(variables["params"], member.layout.names)
            params, tables = self._devices.replicate((params, variables.get(TABLES, {})))
            self._loaded[number] = Predictor(member, params, tables, self._devices, preprocessor.limit)
        unlabelled = dataclasses.replace(examples, labels=None, heads=None)
        return self._loaded[number](task.name, preprocessor.encode(task, unlabelled))


def load(location: str | os.PathLike[str] | Store, modules: Sequence[str] = ()) -> Model:
    """The model in a run folder or an export. `modules` are the user's own, if the config named any."""
    folder = Folder(location)
    blueprint = open_blueprint(folder, modules)
    return Model(blueprint, functools.partial(folder.variables, blueprint), Devices.local())


def open_blueprint(folder: Folder, modules: Sequence[str]) -> Blueprint:
    import_modules(modules)
    blueprint = folder.blueprint()
    if blueprint.config.modules and not modules:
        names = ", ".join(Path(module).name for module in blueprint.config.modules)
        raise UserError(
            f"{folder.store} was trained with modules of your own ({names}), and a run folder never imports "
            f"code by itself. Pass each again with --module, or with load(..., modules=[...])."
        )
    return blueprint


def _chunks(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    if isinstance(inputs, str):
        raise UserError("Inputs come as a list. Put a single text in a list.")
    chunk: list[Input] = []
    characters = 0
    for item in inputs:
        is_sequence = isinstance(item, list | tuple | np.ndarray)
        if not isinstance(item, str) and not (is_sequence and all(isinstance(part, str) for part in item)):
            raise UserError(f"An input must be a text, a pair of texts or a list of words, not {item!r}.")
        chunk.append(item)
        characters += len(item) if isinstance(item, str) else sum(map(len, item))
        if len(chunk) == _CHUNK_ROWS or characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _as_examples(task: Task, inputs: list[Input]) -> Examples:
    if task.word_level:
        return Examples([split_words(item) if isinstance(item, str) else list(item) for item in inputs])
    rows = [[item] if isinstance(item, str) else item for item in inputs]
    if any(len(row) != 1 + task.pair for row in rows):
        raise UserError(f"Task {task.name} takes {'two texts' if task.pair else 'one text'} per input.")
    return Examples([row[0] for row in rows], seconds=[row[1] for row in rows] if task.pair else None)
