"""A trained model, from a run's best checkpoint or from an export."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax import runtime
from mtl_jax.config import Config
from mtl_jax.config.loading import import_modules
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.tokenizer import split_words
from mtl_jax.devices import Devices
from mtl_jax.errors import UserError, suggest
from mtl_jax.models.blueprint import Blueprint
from mtl_jax.models.parts import Params
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.predictor import Predictions, Predictor
from mtl_jax.runs.scoring import Outcome
from mtl_jax.runs.storage import Store
from mtl_jax.tasks import Task

Input = str | Sequence[str]  # A text, a pair of texts, or the words of a sentence to tag.
_CHUNK_ROWS, _CHUNK_CHARACTERS = 4096, 8_000_000


class Model:
    def __init__(self, blueprint: Blueprint, load_params: Callable[[int], Params], devices: Devices) -> None:
        """Use `load`. `load_params` gives one member's parameters for inference."""
        self.blueprint, self._load_params, self._devices = blueprint, load_params, devices
        self._loaded: dict[int, Predictor] = {}

    @property
    def config(self) -> Config:
        return self.blueprint.config

    @property
    def tasks(self) -> dict[str, Task]:
        return self.blueprint.tasks

    def task(self, name: str) -> Task:
        if name not in self.tasks:
            raise UserError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def predict(self, task: str, inputs: Iterable[Input]) -> list[dict[str, Any]]:
        """One dict per input, as `mtl-jax predict` prints them."""
        return list(self.stream(task, inputs))

    def stream(self, task: str, inputs: Iterable[Input]) -> Iterator[dict[str, Any]]:
        """`predict` in bounded memory."""
        if isinstance(inputs, str):
            raise UserError("predict takes a list of inputs. Put a single text in a list.")
        described = self.task(task)
        for chunk in _chunks(inputs):
            examples = _as_examples(described, chunk)
            yield from _as_dicts(described, examples, self._predictions(described, examples))

    def evaluate(self, task: str, examples: Examples) -> dict[str, float]:
        return self.outcome(task, examples).scores(self.task(task))

    def outcome(self, task: str, examples: Examples) -> Outcome:
        return Outcome.of(self.task(task), examples, self._predictions(self.task(task), examples))

    def _predictions(self, task: Task, examples: Examples) -> Predictions:
        number, preprocessor = self.blueprint.member_of(task.name), self.blueprint.preprocessor
        if number not in self._loaded:
            if self.blueprint.pretrained:
                self._loaded.clear()  # Whole encoders, one per task, may not fit together.
            params = self._devices.replicate(self._load_params(number))
            self._loaded[number] = Predictor(
                self.blueprint.members[number], params, self._devices, preprocessor.limit
            )
        unlabelled = dataclasses.replace(examples, labels=None, heads=None)
        return self._loaded[number](task.name, preprocessor.encode(task, unlabelled))


def load(location: str | os.PathLike[str] | Store, modules: Sequence[str] = ()) -> Model:
    """The model in a run folder or an export. `modules` are the user's own, if the config named any."""
    runtime.configure()
    folder = Folder(location)
    blueprint = open_blueprint(folder, modules)
    return Model(blueprint, params_loader(folder, blueprint), Devices.local())


def open_blueprint(folder: Folder, modules: Sequence[str]) -> Blueprint:
    blueprint = folder.blueprint()
    if blueprint.config.modules and not modules:
        names = ", ".join(Path(module).name for module in blueprint.config.modules)
        raise UserError(
            f"{folder.store} was trained with modules of your own ({names}), and a run folder never imports "
            f"code by itself. Pass each again with --module, or with load(..., modules=[...])."
        )
    import_modules(modules)
    return blueprint


def params_loader(folder: Folder, blueprint: Blueprint) -> Callable[[int], Params]:
    def from_export(member: int) -> Params:
        from mtl_jax.runs.weights import read_weights

        return read_weights(folder.store, member)

    def from_run(member: int) -> Params:
        from mtl_jax.runs.checkpoints import Checkpoints

        _, (params,) = Checkpoints(folder.checkpoint_store(blueprint.config, member)).best("params")
        return blueprint.members[member].network.for_inference(params)

    return from_export if folder.holds() == "export" else from_run


def _chunks(inputs: Iterable[Input]) -> Iterator[list[Input]]:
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


def _as_dicts(task: Task, examples: Examples, predictions: Predictions) -> Iterator[dict[str, Any]]:
    predicted = predictions.predicted.tolist()
    if predictions.probabilities is not None:
        for label, row in zip(predicted, predictions.probabilities.tolist(), strict=True):
            probabilities = {name: float(f"{p:.7g}") for name, p in zip(task.labels, row, strict=True)}
            yield {"label": task.labels[label], "probabilities": probabilities}
    elif not task.word_level:
        yield from ({"score": float(f"{score:.7g}")} for score in predicted)
    else:
        remaining = iter(predicted)
        for words in examples.texts:
            own = list(itertools.islice(remaining, len(words)))
            if task.kind == "tagging":
                yield {"words": words, "tags": [task.labels[tag] for tag in own]}
            else:
                relations = [task.labels[relation] for _, relation in own]
                yield {"words": words, "heads": [head for head, _ in own], "relations": relations}
