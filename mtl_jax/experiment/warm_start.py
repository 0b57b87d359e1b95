"""A warm start: a run that goes on from an earlier one's tasks, tokenizer and parameters."""

import dataclasses
import functools
import logging
import reprlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import all_texts
from mtl_jax.errors import UserError
from mtl_jax.evaluation.results import final_split
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.checks import check_tasks
from mtl_jax.experiment.inheriting import starting_point
from mtl_jax.inference.model import load
from mtl_jax.kinds import kind_of
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING, HEAD, TASKS, Params
from mtl_jax.models.stacking import StackedParams
from mtl_jax.runs.files import KEPT, MISTAKES, PREDICTIONS, RESULTS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.spec import ModelSpec
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class WarmStart:
    """The shared network that a run starts from. Parameters are matched by their paths."""

    folder: Folder
    spec: ModelSpec

    @classmethod
    def of(cls, config: Config) -> "WarmStart | None":
        """Opens the network behind `init_from`, if there is one."""
        if not config.init_from:
            return None
        folder = starting_point(Folder(config.init_from))
        if not method_of(folder.config()).learns_shared_layers:
            return None
        spec = folder.spec()
        if folder.holds() == "export" and spec.stages[0].model.training_only:
            raise UserError(
                f"An export of {spec.config.method} lacks the parameters that only training needs. "
                f"Give --from the run that {folder.store} came from."
            )
        return cls(folder, spec)

    @functools.cached_property
    def params(self) -> Params:
        return self.folder.variables(self.spec.stages[0])["params"]

    def extended(self, config: Config, trained: dict[str, Task], corpus: Corpus) -> ModelSpec:
        """Returns the spec with the earlier tasks and the `trained` ones."""
        model = (self.spec.tokenizer, self.spec.pretrained)
        trained = {name: kind_of(task).for_model(task, *model) for name, task in trained.items()}
        before = self.spec.tasks if config.init_keep == "all" else {}
        tasks = before | {
            name: self._continued(task, before[name]) if name in before else task
            for name, task in trained.items()
        }
        tasks = dict(sorted(tasks.items(), key=lambda item: item[1].auxiliary))
        kept = tuple(name for name in before if name not in trained)
        check_tasks(config, tasks)
        self._check_kept(config, kept, tasks)
        tokenizer = self.spec.tokenizer
        if config.model.train_vectors:
            tokenizer = tokenizer.with_words(all_texts(corpus.split("train").values()))
        shared = tuple(name for name in self.params if name != TASKS)
        spec = dataclasses.replace(
            self.spec, config=config, tasks=tasks, tokenizer=tokenizer, kept=kept, inherited=shared
        )
        stage = spec.stages[0]
        read = {unit for group in stage.stack.groups for unit in stage.stack.params_read(group)}
        if unused := [name for name in shared if name not in read]:
            logger.warning(f"The new model has no place for the earlier run's {', '.join(unused)}.")
        for unit in (unit for name in kept for unit in stage.stack.params_read(stage.layout.group_of[name])):
            if not stage.stack.group_of(unit) and unit not in shared:
                raise UserError(
                    f"The earlier tasks would read {unit}, which {self.folder.store} lacks, so their answers "
                    f"would change. Undo the change of the options, or leave model.freeze out."
                )
        return dataclasses.replace(spec, inherited=tuple(name for name in shared if name in read))

    def initial_params(self, spec: ModelSpec) -> StackedParams:
        """Returns the earlier parameters, with random ones for further tasks, labels and words."""
        stage, config = spec.stages[0], spec.config
        fresh = jax.jit(stage.stack.init)(hashed_key(config.seed), {})
        params = traverse_util.flatten_dict(stage.stack.unstack(jax.device_get(fresh), stage.layout.names))
        for path, old in traverse_util.flatten_dict(self.params).items():
            if path in params and (path[0] != TASKS or config.init_keep == "all"):
                params[path] = self._merged(path, old, params[path], config)
        return stage.stack.stack(traverse_util.unflatten_dict(params), stage.layout.names)

    def _merged(self, path: tuple[str, ...], old: np.ndarray, new: np.ndarray, config: Config) -> np.ndarray:
        if old.shape == new.shape:
            return old
        if path[0] == EMBEDDING or (path[0] == TASKS and path[2] == HEAD):  # Further words or labels.
            merged = np.array(new)
            merged[tuple(map(slice, old.shape))] = old
            return merged
        what = f"{'/'.join(path)} has the shape {old.shape} in {self.folder.store}, and here {new.shape}"
        if config.model.freeze == "shared":
            raise UserError(f"{what}. Undo the change of the options, or leave model.freeze out.")
        logger.warning(f"{what}, so it starts at random.")
        return new

    def _continued(self, task: Task, old: Task) -> Task:
        """Returns a task that goes on. New labels come after the old ones, which keep their outputs."""
        if (task.kind, task.pair, task.options) != (old.kind, old.pair, old.options):
            raise UserError(
                f"{task.name} is {described(old)} in {self.folder.store}, and here {described(task)}. "
                f"Give it the same kind and head, or another name."
            )
        kind, labels = kind_of(task), tuple(dict.fromkeys([*old.labels, *task.labels]))
        if (old.shared_head or old.kind == "ordinal") and labels != old.labels:
            why = "shares its head" if old.shared_head else "has ordered classes"
            raise UserError(
                f"{task.name} {why} in {self.folder.store}, so it takes no new labels. Give it another name, "
                "or train without --from."
            )
        task = dataclasses.replace(task, shared_head=old.shared_head)
        if added := labels[len(old.labels) :]:
            logger.info(f"{task.name}: new labels {reprlib.repr(list(added))}.")
        if missing := [label for label in old.labels if label not in task.labels]:
            logger.warning(
                f"{task.name}: the training rows lack {len(missing)} of its earlier labels, such as "
                f"{missing[0]!r}, which it will unlearn. Give the old rows together with the new."
            )
        weights = dict(zip(task.labels, task.class_weights, strict=False))
        unfit = set(kind.metrics(task.labels)) - set(kind.metrics(labels))
        return dataclasses.replace(
            task,
            labels=labels,
            class_weights=tuple(weights.get(label, 1.0) for label in labels if weights),
            metrics=tuple(metric for metric in task.metrics if metric not in unfit),
            positive=task.positive if len(labels) == len(task.labels) else None,
            **{key: getattr(old, key) for key in ("mean", "std", "as_words", "pretrained_head")},
        )

    def _check_kept(self, config: Config, kept: tuple[str, ...], tasks: dict[str, Task]) -> None:
        if not kept:
            return
        if config.model.freeze != "shared" and (main := [name for name in kept if not tasks[name].auxiliary]):
            raise UserError(
                f"The earlier task {main[0]} has no data, so training would make the model forget it. Give "
                f"it with --task, or set model.freeze=shared or init_keep=shared."
            )
        if method_of(config).reads_all_tasks:
            raise UserError(
                f"Under method {config.method} each task reads the others' parameters, so the earlier tasks' "
                f"answers would change. Leave model.freeze out, which trains them too."
            )
        unusable: dict[str, Any] = {
            "train.balancer": config.train.balancer != "fixed",
            "train.fine_tune_epochs": config.train.fine_tune_epochs,
            "train.source_tasks": config.train.source_tasks,
        }
        if key := next(filter(unusable.get, unusable), None):
            raise UserError(f"{key} needs the data of all tasks, and {kept[0]} is not trained. Leave it out.")


def copy_kept_models(config: Config, trained: Collection[str], folder: Folder) -> None:
    """Copies into a new run each earlier model that serves a task which is neither trained nor inherited."""
    if not config.init_from or config.init_keep != "all":
        return
    earlier = Folder(config.init_from)
    serving, warm_start = earlier.serving(), WarmStart.of(config)
    inherited = warm_start and warm_start.folder.store.root
    kept = {
        name: part for name, part in serving.items() if name not in trained and part.store.root != inherited
    }
    places = {part: f"{KEPT}/{number}" for number, part in enumerate(dict.fromkeys(kept.values()))}
    for part, place in places.items():
        with part.store.on_disk() as source:
            for path in filter(Path.is_file, Path(source).rglob("*")):
                name = path.relative_to(source).as_posix()
                if not name.startswith((f"{KEPT}/", ".", MISTAKES)):
                    folder.store.write(f"{place}/{name}", path.read_bytes())
        Folder(folder.store / place).update_model(parts={})
    if kept:
        folder.update_model(parts={name: places[part] for name, part in kept.items()})


def add_earlier_scores(config: Config, corpus: Corpus, folder: Folder, scored: Scored) -> None:
    """Adds the scores of the tasks that answer as before, and in `moved` those of retrained ones."""
    if not config.init_from or config.init_keep != "all":
        return
    earlier = Folder(config.init_from)
    # A finished run whose earlier run is gone still has what it once took from that.
    source = earlier if earlier.holds() else folder
    tasks = folder.served_tasks()
    if source.store.exists(RESULTS) and source.store.exists(PREDICTIONS):
        before = Scored.read(source.store, tasks)
        for name in (name for name in tasks if name not in corpus.tasks):
            scored.copy_task(name, before)
        scored.results.moved = before.results.moved
    elif source is folder:
        logger.warning(f"{earlier.store} is gone, so the results say nothing of how its tasks scored.")
    if source is folder:
        return
    model, scored.results.moved = load(earlier.store, config.modules), {}
    for name, task in corpus.tasks.items():
        old, split = model.tasks.get(name), final_split(corpus.data[name].splits)
        if old and not task.auxiliary and (old.kind, old.pair) == (task.kind, task.pair):
            outcome = model.outcome(name, corpus.data[name].splits[split])
            scores = {"before": outcome.scores(task), "after": scored.results.scores[split][name]}
            scored.results.moved[name] = {"metric": task.metric} | {
                when: scores[when][task.metric] for when in scores
            }


def described(task: Task) -> str:
    """Returns a task's form in words, such as `classification of pairs`."""
    options = "".join(f" with {key}={value}" for key, value in task.options)
    return f"{task.kind} of pairs{options}" if task.pair else task.kind + options
