"""A trained model, from a run's best checkpoint or from an export."""

import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.examples import Examples
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.inference.answerer import Answerer
from mtl_jax.inference.ensemble import EnsemblePredictor
from mtl_jax.inference.inputs import Input, as_examples, each_input
from mtl_jax.inference.predictor import Predictor, predictors_of
from mtl_jax.kinds import kind_of
from mtl_jax.models.independent import Independent
from mtl_jax.runs.files import CHECKPOINTS, FUNCTIONS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store
from mtl_jax.system.devices import Devices

logger = logging.getLogger(__name__)

_LONG_TEXTS = (64, 256, 1024, 4096)  # In words. Joining a tagger's windows may compile too.


class Model(Answerer):
    """A trained model: a map from each task to the predictor that answers it. `mtl_jax.load` gives one."""

    predictors: Mapping[str, Predictor | EnsemblePredictor]

    def __init__(self, config: Config, predictors: Mapping[str, Predictor | EnsemblePredictor]) -> None:
        super().__init__(predictors)
        self.config = config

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
    location: str | os.PathLike[str] | Store, modules: Sequence[str] = (), step: int | None = None
) -> Model:
    """Opens a run folder or a JAX export. `mtl_jax.load` explains the arguments."""
    return model_in(Folder(location, step), modules)


def model_in(folder: Folder, modules: Sequence[str]) -> Model:
    if folder.holds() == "export" and not folder.store.exists(FUNCTIONS):
        raise UserError(f"{folder.store} is an incomplete export, with no {FUNCTIONS}. Export the run again.")
    if folder.holds() == "export" and not folder.store.read_json(FUNCTIONS).get("finished", True):
        logger.warning(f"{folder.store} was exported from a run that had not finished training.")
    serving = folder.serving()
    parts = {part: predictors_in(part, modules, Devices.local()) for part in dict.fromkeys(serving.values())}
    config = (folder if len(parts) > 1 else next(iter(parts))).config()
    return Model(config, {name: parts[part][name] for name, part in serving.items()})
