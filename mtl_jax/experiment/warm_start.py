"""The model that a run starts from: its tasks, its tokenizer and its parameters, merged by their paths."""

import dataclasses
import functools
import logging
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import all_texts
from mtl_jax.errors import UserError
from mtl_jax.inference.model import best_variables
from mtl_jax.kinds import kind_of
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.models.base import EMBEDDING, HEAD, TASKS, Params
from mtl_jax.models.stacking import Units
from mtl_jax.runs.blueprint import Blueprint, check_tasks
from mtl_jax.runs.folder import Folder
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Earlier:
    folder: Folder
    blueprint: Blueprint

    @classmethod
    def of(cls, config: Config) -> "Earlier":
        folder = Folder(str(config.init_from)).whole()
        blueprint = folder.blueprint()
        if folder.holds() == "export" and blueprint.members[0].model.training_only:
            raise UserError(
                f"An export of {blueprint.config.method} lacks the parameters that only training needs. "
                f"Give --from the run that {folder.store} came from."
            )
        return cls(folder, blueprint)

    @functools.cached_property
    def params(self) -> Params:
        return best_variables(self.folder, self.blueprint, 0)["params"]

    def extended(self, config: Config, trained: dict[str, Task], corpus: Corpus) -> Blueprint:
        """The blueprint with the earlier tasks and the `trained` ones."""
        before = self.blueprint.tasks if config.init_keep == "all" else {}
        tasks = before | {
            name: self._continued(task, before[name]) if name in before else task
            for name, task in trained.items()
        }
        tasks = dict(sorted(tasks.items(), key=lambda item: item[1].auxiliary))
        kept = tuple(name for name in before if name not in trained)
        check_tasks(config, tasks)
        self._check_kept(config, kept, tasks)
        for name in before.keys() & trained.keys():
            self._warn_of_changed_rows(config, name, corpus)
        tokenizer = self.blueprint.tokenizer
        if config.model.train_vectors:
            tokenizer = tokenizer.with_words(all_texts(corpus.split("train").values()))
        shared = tuple(name for name in self.params if name != TASKS)
        blueprint = dataclasses.replace(
            self.blueprint, config=config, tasks=tasks, tokenizer=tokenizer, kept=kept, inherited=shared
        )
        member = blueprint.members[0]
        read = {unit for group in member.stack.groups for unit in member.stack.reach(group)}
        if unused := [name for name in shared if name not in read]:
            logger.warning(f"The new model has no place for the earlier run's {', '.join(unused)}.")
        for unit in (unit for name in kept for unit in member.stack.reach(member.layout.group_of[name])):
            if not member.stack.group_of(unit) and unit not in shared:
                raise UserError(
                    f"The earlier tasks would read {unit}, which {self.folder.store} lacks, so their answers "
                    f"would change. Undo the change of the options, or leave model.freeze out."
                )
        return dataclasses.replace(blueprint, inherited=tuple(name for name in shared if name in read))

    def first_params(self, blueprint: Blueprint) -> Units:
        """Whatever the earlier run lacks is drawn anew: further tasks, labels and words."""
        member, config = blueprint.members[0], blueprint.config
        fresh = jax.jit(member.stack.init)(hashed_key(config.seed), {})
        params = traverse_util.flatten_dict(member.stack.unstack(jax.device_get(fresh), member.layout.names))
        for path, old in traverse_util.flatten_dict(self.params).items():
            if path in params and (path[0] != TASKS or config.init_keep == "all"):
                params[path] = self._merged(path, old, params[path], config)
        return member.stack.stack(traverse_util.unflatten_dict(params), member.layout.names)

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
        """New labels come after the old ones, which keep their outputs."""
        if (task.kind, task.pair, task.options) != (old.kind, old.pair, old.options):
            raise UserError(
                f"{task.name} is {_described(old)} in {self.folder.store}, and here {_described(task)}. "
                f"Give it the same kind and head, or another name."
            )
        kind, labels = kind_of(task), tuple(dict.fromkeys([*old.labels, *task.labels]))
        if added := labels[len(old.labels) :]:
            logger.info(
                f"{task.name}: new labels {', '.join(map(repr, added[:10]))}{', ...' * (len(added) > 10)}."
            )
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
            **{key: getattr(old, key) for key in ("mean", "std", "as_words")},
        )

    def _check_kept(self, config: Config, kept: tuple[str, ...], tasks: dict[str, Task]) -> None:
        if not kept:
            return
        if config.sharing.reads_all_tasks:
            raise UserError(
                f"Under method {config.method} each task reads the others' parameters, so the earlier tasks' "
                f"answers would change. Leave model.freeze out, which trains them too."
            )
        unusable: dict[str, Any] = {
            "train.balancer": config.train.balancer != "fixed",
            "train.fine_tune_epochs": config.train.fine_tune_epochs,
            "train.source_tasks": config.train.source_tasks,
        }
        for key in filter(unusable.get, unusable):
            raise UserError(f"{key} needs the data of all tasks, and {kept[0]} is not trained. Leave it out.")

    def _warn_of_changed_rows(self, config: Config, name: str, corpus: Corpus) -> None:
        """A file that was edited in place is carved anew."""
        entry = corpus.data[name].source or name
        then = [own[entry] for own in config.earlier_tasks if entry in own][-1:]
        now = config.tasks.get(entry)
        same_files = bool(then) and (now is None or (now.path, now.train) == (then[0].path, then[0].train))
        before = self.folder.fingerprints().get(name)
        if same_files and before and before["test"] != corpus.fingerprints[name]["test"]:
            logger.warning(
                f"{name}: its file has changed since {self.folder.store} was trained, and so has its test "
                f"split. Rows that were trained on may now be scored. Give dev and test their own files."
            )


def _described(task: Task) -> str:
    options = "".join(f" with {key}={value}" for key, value in task.options)
    return task.kind + " of pairs" * task.pair + options
