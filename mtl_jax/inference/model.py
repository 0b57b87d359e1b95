"""A trained model, from a run's best checkpoint or from an export."""

import functools
import itertools
import logging
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.examples import Examples
from mtl_jax.errors import UserError, suggest
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.inference.answers import Answer, answers
from mtl_jax.inference.ensemble import EnsemblePredictor
from mtl_jax.inference.inputs import Input, as_examples, chunks, each_input
from mtl_jax.inference.predictor import Predictor, predictors_of
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.independent import Independent
from mtl_jax.runs.files import CHECKPOINTS, FUNCTIONS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

# The limits on a chunk of inputs: its rows, its characters, and the probabilities of all its tasks.
_CHUNK_ROWS, _CHUNK_CHARACTERS, _CHUNK_NUMBERS = 4096, 8_000_000, 4_000_000
_LONG_TEXTS = (256, 1024, 4096)  # In words. Joining a tagger's windows may compile too.


class Model:
    """A trained model: a map from each task to the predictor that answers it. `mtl_jax.load` gives one."""

    def __init__(self, config: Config, predictors: Mapping[str, Predictor | EnsemblePredictor]) -> None:
        self.config, self.predictors = config, predictors
        self.tasks = {name: predictor.tasks[name] for name, predictor in predictors.items()}
        self._compiled: dict[str, list[Task]] = {}  # By task: the tasks that `compile` put in its pass.

    @property
    def module(self) -> Any:
        """The Flax module that was trained. If there are several, one that holds them all.

        A task that an ensemble answers is given to the ensemble's first member.
        """
        if shared := self._shared_predictor:
            return shared.stage.model
        served = self._served
        return Independent(tuple(predictor.stage.model for predictor in served), tuple(served.values()))

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """The Flax variables, for `module.apply`."""
        if shared := self._shared_predictor:
            return shared.load_variables(shared.stage)
        variables: dict[str, Any] = {}
        for number, predictor in enumerate(self._served):
            for collection, tree in predictor.load_variables(predictor.stage).items():
                variables.setdefault(collection, {})[f"models_{number}"] = tree
        return variables

    def trained_on_dev(self, task: str) -> bool:
        """Returns whether the task's model was fitted to its dev rows too, as after cross-validation."""
        return any(member.spec.config.train.folds for member in self.predictors[task].members(task))

    def tokenize(self, task: str, inputs: Iterable[Input]) -> dict[str, np.ndarray]:
        """Returns `tokens`, `mask` and `marks` for `module.apply`, padded to the longest input.

        They are [inputs, length], or [inputs, windows, length] if a text is too long to be read at once.
        """
        described = self.task(task)
        if not (items := list(each_input(inputs, [described]))):
            raise UserError("tokenize takes a list of one input or more.")
        first = self.predictors[task].members(task)[0]
        return first.tokenize(first.tasks[task], as_examples(described, items))

    def task(self, name: str) -> Task:
        """Returns the description of a task, with its kind and labels."""
        if not isinstance(name, str):
            raise UserError(
                f"A task is given by its name, not as a {type(name).__name__}. {suggest('', self.tasks)}"
            )
        if name not in self.tasks:
            raise UserError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def select(self, names: Iterable[str] | None = None) -> list[Task]:
        """Returns the tasks of these names: by default all but mechanism A's auxiliary ones."""
        if names is None:
            return [task for task in self.tasks.values() if not task.auxiliary]
        listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not (tasks := {task.name: task for task in map(self.task, listed)}):
            raise UserError("`tasks` is empty. Name one or more, or leave it out for all.")
        return list(tasks.values())

    def predict(
        self, task: str, inputs: Iterable[Input], *, top_k: int | None = None, confidence: bool = False
    ) -> list[Answer]:
        """Answers one task on each input.

        Args:
            task: The task's name.
            inputs: Texts, pairs of texts or lists of words; or a table with a column of texts.
            top_k: How many of the most probable classes to list. By default all.
            confidence: Whether to add each answer's calibrated `confidence`.

        Returns:
            One dict for each input, as `mtl-jax predict` prints them.

        Example:
            model.predict("books", ["a fine novel"])[0]["label"]
        """
        return list(self.stream(task, inputs, top_k=top_k, confidence=confidence))

    def stream(
        self, task: str, inputs: Iterable[Input], *, top_k: int | None = None, confidence: bool = False
    ) -> Iterator[Answer]:
        """Yields the answers of `predict` one at a time, in bounded memory."""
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
        """Returns each input's answers by task, from one pass through what the tasks share.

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
        """Yields the answers of `predict_all` one input at a time, in bounded memory."""
        if top_k is not None and not (isinstance(top_k, numbers.Integral) and top_k > 0):
            raise UserError(f"top_k takes a whole number from 1 up, not {top_k!r}.")
        for chunk, examples, predictions in self.in_chunks(inputs, tasks):
            streams = [
                answers(self.tasks[name], chunk, examples[name], predictions[name], top_k, confidence)
                for name in examples
            ]
            yield from (dict(zip(examples, row, strict=True)) for row in zip(*streams, strict=True))

    def in_chunks(
        self, inputs: Iterable[Input], tasks: Iterable[str] | None
    ) -> Iterator[tuple[list[Input], dict[str, Examples], dict[str, Predictions]]]:
        """Yields some inputs at a time, with their examples and predictions by task."""
        chosen = self.select(tasks)
        items = each_input(inputs, chosen)
        first = list(itertools.islice(items, 1))
        if tasks is None and first:
            is_pair = not isinstance(first[0], str) and len(first[0]) == 2
            chosen = [task for task in chosen if task.pair == is_pair] or chosen
        passes = self._passes(chosen)
        classes = sum(len(task.labels) for group in passes for task in group if not task.word_level)
        rows = min(_CHUNK_ROWS, _CHUNK_NUMBERS // max(classes, 1) + 1)
        beside_tagger = any(task.word_level for task in chosen)
        for chunk in chunks(itertools.chain(first, items), rows, _CHUNK_CHARACTERS):
            examples = _examples(chosen, chunk, beside_tagger)
            predictions: dict[str, Predictions] = {}
            for group in passes:
                further = _examples([task for task in group if task.name not in examples], chunk, True)
                predictions |= self.predictors[group[0].name].same_inputs(group, examples | further)
            yield chunk, examples, predictions

    def compile(self, tasks: Iterable[str] | None = None) -> "Model":
        """Compiles every shape that these tasks can meet, by default the main ones, so that no call stalls.

        From then on a call for some of them runs all that share their pass, and their models stay loaded.
        """
        for group in self._passes(self.select(tasks)):
            self._compiled |= {task.name: group for task in group}
            self.predictors[group[0].name].compile(group)
            parses = any(kind_of(task).needs_whole_sentence for task in group)
            if not parses and any(task.word_level for task in group):
                self.predict_all([["a"] * words for words in _LONG_TEXTS], [task.name for task in group])
        return self

    def evaluate(self, task: str, examples: Examples) -> dict[str, float]:
        """Returns each of the task's metrics on labelled examples, whether or not it has seen them."""
        return self.outcome(task, examples).scores(self.task(task))

    def outcome(self, task: str, examples: Examples) -> Outcome:
        """Returns the predictions on labelled examples, beside the labels."""
        return Outcome.of(self.task(task), examples, self.predictions(self.task(task), examples))

    def predictions(self, task: Task, examples: Examples) -> Predictions:
        """Returns the task's predictions on examples as arrays, in the form that its kind decodes."""
        return self.predictors[task.name].same_inputs([task], {task.name: examples})[task.name]

    def _passes(self, tasks: Iterable[Task]) -> list[list[Task]]:
        """Groups the tasks that run in one pass: they have one predictor, and it reads their texts alike."""
        groups: dict[Any, list[Task]] = {}
        for task in tasks:
            if compiled := self._compiled.get(task.name):
                groups[compiled[0].name] = compiled
            else:
                key = self.predictors[task.name], task.pair, task.cased, task.auxiliary and task.name
                groups.setdefault(key, []).append(task)
        return list(groups.values())

    @property
    def _served(self) -> dict[Predictor, tuple[str, ...]]:
        """The tasks that each predictor answers, in the order of the stages."""
        served: dict[Predictor, tuple[str, ...]] = {}
        for name, predictor in self.predictors.items():
            first, *others = predictor.members(name)
            served[first] = (*served.get(first, ()), name)
            served |= dict.fromkeys(others, ())
        return dict(sorted(served.items(), key=lambda item: item[0].stage.index))

    @property
    def _shared_predictor(self) -> Predictor | None:
        """The predictor of all tasks, if they were trained as one model."""
        first, *others = self._served
        return first if not others and first.stage.checkpoints == CHECKPOINTS else None


def _examples(tasks: list[Task], inputs: list[Input], beside_tagger: bool) -> dict[str, Examples]:
    """Returns the inputs as each task's examples. Tasks that read them alike share one copy."""
    forms = {(task.word_level, task.pair): task for task in tasks}
    made = {form: as_examples(task, inputs, beside_tagger) for form, task in forms.items()}
    return {task.name: made[task.word_level, task.pair] for task in tasks}


def predictors_in(
    folder: Folder, modules: Sequence[str], devices: Devices
) -> Mapping[str, Predictor | EnsemblePredictor]:
    """Returns the predictor of each task of a folder's own model, or of its ensemble."""
    members = [
        predictors_of(each.spec_with(modules), each.variables, devices)
        for each in folder.members() or [folder]
    ]
    if len(members) == 1:
        return members[0]
    return dict.fromkeys(tasks := folder.tasks(), EnsemblePredictor(tasks, members))


def load(
    location: str | os.PathLike[str] | Store, modules: Sequence[str] = (), *, compile: bool = False
) -> Model:
    """Opens the model in a run folder or an export.

    Args:
        location: The folder.
        modules: The user's own modules, if the config named any.
        compile: Whether to compile every shape now, so that no later call has to wait for the compiler.

    Example:
        mtl_jax.load("runs/quickstart").predict_all(["a fine novel"])
    """
    folder = Folder(location)
    if folder.holds() == "export" and not folder.store.exists(FUNCTIONS):
        raise UserError(f"{folder.store} is an incomplete export, with no {FUNCTIONS}. Export the run again.")
    if folder.holds() == "export" and not folder.store.read_json(FUNCTIONS).get("finished", True):
        logger.warning(f"{folder.store} was exported from a run that had not finished training.")
    serving = folder.serving()
    parts = {part: predictors_in(part, modules, Devices.local()) for part in dict.fromkeys(serving.values())}
    config = (folder if len(parts) > 1 else next(iter(parts))).config()
    model = Model(config, {name: parts[part][name] for name, part in serving.items()})
    return model.compile() if compile else model
