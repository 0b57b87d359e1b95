"""A trained model, from a run's best checkpoint or from an export."""

import dataclasses
import functools
import itertools
import logging
import numbers
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax.config import Config
from mtl_jax.config.loading import import_modules
from mtl_jax.data.batches import task_batch
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.rows import MAX_PARSED_TOKENS, Rows
from mtl_jax.errors import UserError, suggest
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.inference.answers import Answer, answers
from mtl_jax.inference.inputs import Input, as_examples, chunks, each_input
from mtl_jax.inference.predictor import Predictor
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.base import TABLES
from mtl_jax.models.independent import Independent
from mtl_jax.runs.blueprint import Blueprint
from mtl_jax.runs.folder import RESULTS, Folder
from mtl_jax.runs.storage import Store
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

FUNCTIONS = "functions.json"  # An export's manifest.
# The most that is answered at once. The last counts the probabilities of all tasks.
_CHUNK_ROWS, _CHUNK_CHARACTERS, _CHUNK_NUMBERS = 4096, 8_000_000, 4_000_000
_LONG_TEXTS = (256, 1024, 4096)  # In words. Joining a tagger's windows may compile too.
_ON_DEVICES = threading.RLock()  # Two calls at once could each hold a device that the other waits for.


class Model:
    def __init__(self, blueprint: Blueprint, load: Callable[[int], dict[str, Any]], devices: Devices) -> None:
        """Use `mtl_jax.load`. `load` gives one member's Flax variables."""
        self.blueprint, self._load, self._devices = blueprint, load, devices
        self._loaded: dict[int, Predictor] = {}
        self._compiled: dict[str, list[Task]] = {}  # By task, all that run with it.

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

    def trained_on_dev(self, task: str) -> bool:
        """As it is after cross-validation."""
        return bool(self.config.train.folds)

    def tokenize(self, task: str, inputs: Iterable[Input]) -> dict[str, np.ndarray]:
        """Returns `tokens`, `mask` and `marks` for `module.apply`, padded to the longest input.

        They are [inputs, length], or [inputs, windows, length] if a text is too long to be read at once.
        """
        described = self.task(task)
        if not (items := list(each_input(inputs, [described]))):
            raise UserError("tokenize takes a list of one input or more.")
        rows = self.blueprint.preprocessor.encode(described, as_examples(described, items))
        windows, length = int(rows.window_counts.max()), max(1, int(rows.lengths.max()))
        chosen = np.arange(len(rows))
        batch = task_batch(described, 0, rows, chosen, len(rows), windows * length, windows=windows)
        arrays = {name: getattr(batch, name) for name in ("tokens", "mask", "marks")}
        if windows == 1:
            return arrays
        shape = (*batch.mask.shape[:-1], windows, length)
        return {name: np.moveaxis(array.reshape(shape), -2, 1) for name, array in arrays.items()}

    def task(self, name: str) -> Task:
        if not isinstance(name, str):
            raise UserError(
                f"A task is given by its name, not as a {type(name).__name__}. {suggest('', self.tasks)}"
            )
        if name not in self.tasks:
            raise UserError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def select(self, names: Iterable[str] | None = None) -> list[Task]:
        """The tasks of these names. By default all but mechanism A's auxiliary ones."""
        if names is None:
            return [task for task in self.tasks.values() if not task.auxiliary]
        listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not (tasks := {task.name: task for task in map(self.task, listed)}):
            raise UserError("`tasks` is empty. Name one or more, or leave it out for all.")
        return list(tasks.values())

    def predict(
        self, task: str, inputs: Iterable[Input], *, top_k: int | None = None, confidence: bool = False
    ) -> list[Answer]:
        """One dict per input, as `mtl-jax predict` prints them."""
        return list(self.stream(task, inputs, top_k=top_k, confidence=confidence))

    def stream(
        self, task: str, inputs: Iterable[Input], *, top_k: int | None = None, confidence: bool = False
    ) -> Iterator[Answer]:
        """`predict` in bounded memory."""
        for row in self.stream_all(inputs, [task], top_k=top_k, confidence=confidence):
            yield row[task]

    def predict_all(
        self,
        inputs: Iterable[Input],
        tasks: Iterable[str] | None = None,
        *,
        top_k: int | None = None,
        confidence: bool = False,
    ) -> list[dict[str, Answer]]:
        """Each input's answers by task, from one pass through what the tasks share.

        By default these are all the main tasks that take such inputs: single texts, or pairs.
        """
        return list(self.stream_all(inputs, tasks, top_k=top_k, confidence=confidence))

    def stream_all(
        self,
        inputs: Iterable[Input],
        tasks: Iterable[str] | None = None,
        *,
        top_k: int | None = None,
        confidence: bool = False,
    ) -> Iterator[dict[str, Answer]]:
        """`predict_all` in bounded memory."""
        if top_k is not None and not (isinstance(top_k, numbers.Integral) and top_k > 0):
            raise UserError(f"top_k takes a whole number from 1 up, not {top_k!r}.")
        for chunk, examples, found in self.in_chunks(inputs, tasks):
            each = [
                answers(self.tasks[name], chunk, own, found[name], top_k, confidence)
                for name, own in examples.items()
            ]
            yield from (dict(zip(examples, row, strict=True)) for row in zip(*each, strict=True))

    def in_chunks(
        self, inputs: Iterable[Input], tasks: Iterable[str] | None
    ) -> Iterator[tuple[list[Input], dict[str, Examples], dict[str, Predictions]]]:
        """Some inputs at a time, with their examples and predictions by task."""
        chosen = self.select(tasks)
        items = each_input(inputs, chosen)
        first = list(itertools.islice(items, 1))
        if tasks is None and first:
            is_pair = not isinstance(first[0], str) and len(first[0]) == 2
            chosen = [task for task in chosen if task.pair == is_pair] or chosen
        running = (task for team in self._teams(chosen) for task in team)
        classes = sum(len(task.labels) for task in running if not task.word_level)
        rows = min(_CHUNK_ROWS, _CHUNK_NUMBERS // max(classes, 1) + 1)
        beside_tagger = any(task.word_level for task in chosen)
        for chunk in chunks(itertools.chain(first, items), rows, _CHUNK_CHARACTERS):
            examples = _examples(chosen, chunk, beside_tagger)
            found: dict[str, Predictions] = {}
            for team in self._teams(chosen):
                further = _examples([task for task in team if task.name not in examples], chunk, True)
                found |= self._together(team, examples | further)
            yield chunk, examples, found

    def compile(self, tasks: Iterable[str] | None = None) -> "Model":
        """Compiles every shape that these tasks can meet, by default the main ones, so that no call stalls.

        From then on a call for some of them runs all that share their pass, and every member stays loaded.
        """
        preprocessor = self.blueprint.preprocessor
        for team in self._teams(self.select(tasks)):
            self._compiled |= {task.name: team for task in team}
            pair, whole = team[0].pair, any(kind_of(task).needs_whole_sentence for task in team)
            longest = MAX_PARSED_TOKENS if whole else preprocessor.longest_row(pair)
            names = [task.name for task in team]
            sentences = 2 if pair and not preprocessor.joined else 1
            window_length = preprocessor.longest_row(pair) if preprocessor.long_texts == "windows" else None
            with _ON_DEVICES:
                self._predictor(team[0]).compile(names, longest, sentences, window_length)
            if not whole and any(task.word_level for task in team):
                self.predict_all([["a"] * words for words in _LONG_TEXTS], names)
        return self

    def evaluate(self, task: str, examples: Examples) -> dict[str, float]:
        return self.outcome(task, examples).scores(self.task(task))

    def outcome(self, task: str, examples: Examples) -> Outcome:
        return Outcome.of(self.task(task), examples, self.predictions(self.task(task), examples))

    def predictions(self, task: Task, examples: Examples) -> Predictions:
        unlabelled = dataclasses.replace(examples, labels=None, heads=None)
        return self._together([task], {task.name: unlabelled})[task.name]

    def each(self, examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        """`predictions` by task. Tasks that have the same texts and one model share a pass."""
        found: dict[str, Predictions] = {}
        for names in self.blueprint.served.values():
            rows = {
                name: self.blueprint.preprocessor.encode(
                    self.tasks[name], dataclasses.replace(examples[name], labels=None, heads=None)
                )
                for name in names
                if name in examples
            }
            if rows:
                with _ON_DEVICES:
                    found |= self._predictor(self.tasks[names[0]]).each(rows)
        return found

    def _teams(self, tasks: Iterable[Task]) -> list[list[Task]]:
        """Those that run in one pass: they have one model, and it reads their texts in the same way."""
        teams: dict[Any, list[Task]] = {}
        for task in tasks:
            if team := self._compiled.get(task.name):
                teams[team[0].name] = team
            else:
                key = self.blueprint.member_of(task.name), task.pair, task.cased, task.auxiliary and task.name
                teams.setdefault(key, []).append(task)
        return list(teams.values())

    def _together(self, team: list[Task], examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        """The tasks all have the same inputs, which are tokenised once for each way of reading them."""
        encoded: dict[Any, Rows] = {}
        rows = {}
        for task in team:
            if (way := (task.word_level, kind_of(task).needs_whole_sentence)) not in encoded:
                encoded[way] = self.blueprint.preprocessor.encode(task, examples[task.name])
            rows[task.name] = encoded[way]
        with _ON_DEVICES:
            return self._predictor(team[0]).together(rows)

    def _predictor(self, task: Task) -> Predictor:
        number = self.blueprint.member_of(task.name)
        if number not in self._loaded:
            if self.blueprint.pretrained and not self._compiled:
                self._loaded.clear()  # Whole encoders, one per task, may not fit together.
            member, limit = self.blueprint.members[number], self.blueprint.preprocessor.limit
            variables = member.model.for_inference(self._load(number))
            params = member.stack.stack(variables["params"], member.layout.names)
            params, tables = self._devices.replicate((params, variables.get(TABLES, {})))
            self._loaded[number] = Predictor(member, params, tables, self._devices, limit)
        return self._loaded[number]


def _examples(tasks: list[Task], inputs: list[Input], beside_tagger: bool) -> dict[str, Examples]:
    forms = {(task.word_level, task.pair): task for task in tasks}
    made = {form: as_examples(task, inputs, beside_tagger) for form, task in forms.items()}
    return {task.name: made[task.word_level, task.pair] for task in tasks}


def load(
    location: str | os.PathLike[str] | Store, modules: Sequence[str] = (), *, compile: bool = False
) -> Model:
    """The model in a run folder or an export. `modules` are the user's own, if the config named any.

    With `compile` it takes longer to load, and then no call has to wait for the compiler.
    """
    folder = Folder(location).whole()
    if folder.holds() == "export":
        if not folder.store.exists(FUNCTIONS):
            raise UserError(
                f"{folder.store} is an incomplete export, with no {FUNCTIONS}. Export the run again."
            )
        if not folder.store.read_json(FUNCTIONS).get("finished", True):
            logger.warning(f"{folder.store} was exported from a run that had not finished training.")
    model: Model
    if parts := folder.parts():
        from mtl_jax.inference.combined import Combined

        loaded = {part: load(folder.store / part, modules) for part in dict.fromkeys(parts.values())}
        model = Combined(folder.config(), {task: loaded[part] for task, part in parts.items()})
    else:
        blueprint = open_blueprint(folder, modules)
        model = Model(blueprint, functools.partial(best_variables, folder, blueprint), Devices.local())
    return model.compile() if compile else model


def best_variables(folder: Folder, blueprint: Blueprint, member: int) -> dict[str, Any]:
    """`Folder.variables`, with a warning if they are not yet those of a finished run."""
    if folder.holds() != "run" or folder.store.exists(RESULTS):
        return folder.variables(blueprint, member)
    step, (params,) = folder.checkpoints(blueprint, member).best("params")
    whose = f" of the model for {', '.join(blueprint.served[member])}" * (len(blueprint.members) > 1)
    logger.warning(
        f"{folder.store} has not finished training, so this uses the checkpoint of step {step}{whose}. "
        "Run the same `mtl-jax train` command again to finish it."
    )
    return {"params": params}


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
