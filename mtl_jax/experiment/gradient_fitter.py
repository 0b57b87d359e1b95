"""Fits a network's stages by gradient descent: one `Loop` for each."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mtl_jax.data.identity import text_keys
from mtl_jax.data.seen import SeenTexts
from mtl_jax.errors import Interrupted
from mtl_jax.evaluation import relations
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import Diagnostic
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.fitter import Fitter
from mtl_jax.experiment.hardware import Hardware, trained_on
from mtl_jax.experiment.resume import check_same_teacher
from mtl_jax.experiment.setup import Setup, trainer_of
from mtl_jax.experiment.yardstick import beaten_by_linear_model
from mtl_jax.inference.batching import BatchRunner
from mtl_jax.inference.predictor import Predictor, predictors_of
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.methods import method_of
from mtl_jax.models.base import HEAD
from mtl_jax.models.stacking import StackedParams, TaskStack, entry_of
from mtl_jax.runs.files import COMPILED, RELATIONS, RESULTS, TEACHER
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.logs import LogWriter
from mtl_jax.runs.spec import FINE_TUNED, ModelSpec, Stage
from mtl_jax.runs.storage import LocalStore, Store
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices
from mtl_jax.system.runtime import compilation_cache_in
from mtl_jax.system.signals import stop_requests
from mtl_jax.tasks import Task
from mtl_jax.tracking.records import Records
from mtl_jax.training.callbacks import Callback, RecordProfile, ShowProgress, WriteLogs
from mtl_jax.training.kernel_choice import KernelTrial
from mtl_jax.training.loop import DevScores, Loop
from mtl_jax.training.progress import not_finite

logger = logging.getLogger(__name__)

_EPOCHS_COUNTED = 100  # Each task has a step in each epoch, and only a few steps are worth a warning.
_tables = jax.jit(TaskStack.tables, static_argnums=0)


class GradientFitter(Fitter, Callback):
    """Trains each stage with a `Loop`. As that loop's first callback, it keeps the folder current."""

    resumes = True

    def create(self) -> None:
        self._prepare(Setup.fresh(self.config, self.corpus))

    def open(self, stored: ModelSpec) -> None:
        self._prepare(Setup(self.corpus, dataclasses.replace(stored, config=self.config)))
        if self.setup.teacher:
            check_same_teacher(self.folder, Folder(str(self.config.teacher)), self.setup.teacher.identity)

    def _prepare(self, setup: Setup) -> None:
        self.setup, self.spec, self.corpus = setup, setup.spec, setup.corpus
        self._loops: list[Loop] = []
        self._best_steps: dict[int, int] = {}  # By stage: those loaded, the best unless one is damaged.
        self._latest_dev: dict[tuple[str, int], Predictions] = {}  # By task and step.
        self._predicted: dict[str, dict[str, Predictions]] = {}  # By split and task.

    def further_texts(self) -> SeenTexts:
        unlabelled = self.setup.teacher.unlabelled if self.setup.teacher else {}
        return SeenTexts.from_keys(map(text_keys, unlabelled.values()))

    def write_start(self) -> None:
        if self.setup.teacher:
            self.folder.store.write_json(TEACHER, self.setup.teacher.identity)

    @contextlib.contextmanager
    def fitting(self, records: Records) -> Iterator[None]:
        """Chooses the kernels, sets up the callbacks, and turns signals into requests to save and stop."""
        devices, store = self.options.devices, self.folder.store
        self._loaders = self.setup.data_loaders(len(devices), devices.on_cpu, devices.local_numbers)
        first = trainer_of(self.spec.stages[0], self._loaders[0].config, self.options.optimizer)
        trial = KernelTrial(first, self._loaders[0], devices, self.setup.initial_params)
        self._hardware = Hardware.settle(self.folder, trial)
        writer = LogWriter(store, events="tensorboard" in self.config.train.trackers)
        logs, profile = WriteLogs(writer, records), RecordProfile(store / "profile")
        self._callbacks = [self, ShowProgress()]
        if hosts.is_process_zero():
            self._callbacks += [logs, profile] if self.options.profile else [logs]
        with stop_requests() as self._stop, _compiled_steps_kept(store, devices):
            yield
        # No run counts as finished with lines missing from its logs.
        hosts.on_process_zero(logs.writer.flush)
        if signal_number := hosts.any_host(self._stop.signal_number):  # It came after the last step.
            raise Interrupted(
                "Training is done and saved. Run the same command again to score it.", signal_number
            )
        if profile in self._callbacks and not profile.recorded:
            logger.warning("No profile was recorded: it begins at the 11th step that this command takes.")

    def fit(self, stage: Stage) -> None:
        loader = self._loaders[stage.index]
        loop = Loop(
            stage.name,
            trainer_of(stage, loader.config, self.options.optimizer),
            loader,
            self._hardware.devices,
            self.folder.checkpoints(stage),
            self._first_stage_params
            if stage.fine_tuned
            else functools.partial(self.setup.initial_params, stage),
            functools.partial(self._score_dev, stage),
            [*self._callbacks, *self.options.callbacks],
            self._stop,
            None
            if self.options.trial
            else functools.partial(self._dev_programs, stage),  # It may be given up.
        )
        loop.run()
        self._loops.append(loop)

    def on_start(self, loop: Loop) -> None:
        """Marks the run as unfinished before its first new step, which outdates its results."""
        store = self.folder.store

        def mark() -> None:
            store.delete(RESULTS)
            if not self._loops and (store / FINE_TUNED).names():
                logger.warning(
                    "The first stage goes on, so the fine-tuned models are deleted and will be made anew."
                )
                store.delete(FINE_TUNED)
            self.folder.write_config(self.config)
            self._hardware.record(self.folder)

        if not loop.finished:
            hosts.on_process_zero(mark)

    def _first_stage_params(self) -> StackedParams:
        """Returns the first stage's best parameters without the heads, which fine-tuning draws anew."""
        first = self.spec.stages[0]
        _, (params,) = self.folder.checkpoints(first).best("params")
        stacked = first.stack.stack(params, first.layout.names)
        return {
            name: stacked[name]
            for name in stacked
            if not (first.stack.group_of(name) and entry_of(name) == HEAD)
        }

    def _dev_programs(self, stage: Stage, params: StackedParams) -> Iterator[Any]:
        rows = {name: self.setup.dev_rows[name] for name in stage.trains}
        return _runner(self.setup, stage, params, self.options.devices).lowered(rows)

    def _score_dev(self, stage: Stage, params: StackedParams, step: int) -> DevScores:
        predicted = predict_dev(self.setup, stage, params, self.options.devices)
        if self._keeps_predictions:
            self._latest_dev = {(name, step): predictions for name, predictions in predicted.items()}
        return score_dev(self.setup, predicted, step)

    @property
    def _keeps_predictions(self) -> bool:
        """Whether predicting is slow enough to be worth keeping all tasks' predictions in memory."""
        return bool(self.spec.pretrained) and len(self.spec.stages) == 1

    @functools.cached_property
    def _predictors(self) -> dict[str, Predictor]:
        """Those of the best checkpoints."""

        def best_variables(stage: Stage) -> dict[str, Any]:
            self._best_steps[stage.index], (params,) = self.folder.checkpoints(stage).best("params")
            self._count_parameters(stage, params)
            return {"params": params}

        return predictors_of(self.spec, best_variables, self.options.devices)

    def predictions(self, task: Task, split: str) -> Predictions:
        predictor, examples = self._predictors[task.name], self.corpus.split(split)
        if not self._keeps_predictions:
            return predictor.same_inputs([task], examples)[task.name]
        if split == "dev" and (
            known := self._latest_dev.get((task.name, self._loops[0].progress.best_step or 0))
        ):
            return known
        if split not in self._predicted:
            self._predicted[split] = predictor.predict_each(examples)
        return self._predicted[split][task.name]

    def steps_by_task(self) -> dict[str, int]:
        counts = dict.fromkeys(self.corpus.tasks, 0)
        for loop in self._loops:
            schedule = loop.loader.schedule
            for step in range(min(loop.step, _EPOCHS_COUNTED * schedule.steps_per_epoch)):
                for name in schedule[step].rows:
                    counts[name] += 1
        return counts

    def diagnostics(self, scored: Scored) -> list[Diagnostic]:
        rivals = [] if self.options.trial else beaten_by_linear_model(scored, self.corpus)
        return [*rivals, *self._still_rising()]

    def _still_rising(self) -> Iterator[Diagnostic]:
        """Yields a warning for each task whose model ended on its best dev score, and clearly so."""
        for name, task in self.corpus.tasks.items():
            stage = self.spec.stage_of(name)
            loop, key = self._loops[stage.index], f"dev/{name}/{task.metric}"
            if task.auxiliary or not (loop.progress.still_rising("dev") and loop.progress.still_rising(key)):
                continue
            epochs = loop.step / loop.loader.schedule.steps_per_epoch
            setting = f"train.{'fine_tune_epochs' if stage.fine_tuned else 'epochs'}={math.ceil(2 * epochs)}"
            if (most := self.config.train.max_steps) and not stage.fine_tuned:
                setting += f" and train.max_steps={2 * most}"
            cure = f"Try {setting}, with which `train` goes on in the same folder."
            if self.options.trial:
                cure = "With more --minutes, `auto` goes on."
            message = f"the dev score was still rising at the last step, {loop.step:,}. {cure}"
            yield Diagnostic(name, "still_rising", message)

    def summary(self) -> dict[str, Any]:
        if not self._best_steps:  # Every prediction was known from training.
            next(iter(self._predictors.values())).load_variables(self.spec.stages[0])
        records = [loop.progress for loop in self._loops]
        summary = {
            "steps": sum(record.step for record in records),
            "resumed_from": sum(loop.resumed_from for loop in self._loops),
            "best_step": {
                name: self._best_steps[self.spec.stage_of(name).index] for name in self.corpus.tasks
            },
            "tokens_per_second": sum(r.tokens for r in records) / sum(r.step_seconds for r in records),
            "seconds": sum(record.seconds for record in records),
        }
        if self.config.train.fine_tune_epochs:
            first = records[0]
            summary["first_stage"] = {
                "steps": first.step,
                "best_step": first.best_step,
                "dev": first.best_score,
            }
        return summary | super().summary() | trained_on(self.folder)

    def write_end(self) -> None:
        """Writes `relations.json`, if the method learns how its tasks relate."""
        first, method = self.spec.stages[0], method_of(self.config)
        if method.learns_relations:
            tables = method.relations(first.model, *self.folder.checkpoints(first).best("params", "state")[1])
            tables["alpha"] = tables["alpha"][:, :, [first.layout.indices[name] for name in self.spec.tasks]]
            described = relations.describe(list(self.spec.tasks), tables, self.setup.training_rows.values())
            self.folder.store.write_json(RELATIONS, described, indent=None)


def predict_dev(
    setup: Setup, stage: Stage, params: StackedParams, devices: Devices
) -> dict[str, Predictions]:
    """Returns the dev predictions of a stage's tasks, from parameters that are on the devices."""
    rows = {name: setup.dev_rows[name] for name in stage.trains}
    return _runner(setup, stage, params, devices).predict_each(rows)


def _runner(setup: Setup, stage: Stage, params: StackedParams, devices: Devices) -> BatchRunner:
    return BatchRunner(stage, params, _tables(stage.stack, params), devices, setup.spec.preprocessor.limit)


def _compiled_steps_kept(store: Store, devices: Devices) -> contextlib.AbstractContextManager[None]:
    """Keeps what an accelerator compiles beside a run in a bucket, since a preempted VM loses its disk."""
    if isinstance(store, LocalStore) or devices.on_cpu:
        return contextlib.nullcontext()
    return compilation_cache_in(os.fspath((store / COMPILED).root))


def score_dev(setup: Setup, predicted: dict[str, Predictions], step: int) -> DevScores:
    """Returns each task's dev scores. Stops the run if a prediction is not finite."""
    dev, scores = setup.corpus.split("dev"), {}
    for name, predictions in predicted.items():
        if not all(np.isfinite(array).all() for array in predictions if array is not None):
            raise not_finite("prediction on dev", [name], step)
        task = setup.spec.tasks[name]
        task = kind_of(task).tuned(task, dev[name], predictions)
        scores[name] = Outcome.of(task, dev[name], predictions).scores(task)
    return scores
