"""Everything that comes before the first step."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from mtl_jax.config import Config, override
from mtl_jax.data.batches.episodes import EpisodeSchedule
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.joint_rows import read_as_words
from mtl_jax.data.batches.schedule import apportion, choose_buckets
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.vocabulary import build_vocabulary, resolve_vectors
from mtl_jax.encoders import PretrainedEncoder, describe_pretrained
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.models.stacking import Units
from mtl_jax.runs.blueprint import Blueprint, Member, check_tasks
from mtl_jax.training.corpus import Corpus
from mtl_jax.training.feed import Feed
from mtl_jax.training.joining import may_join, schedule_of
from mtl_jax.training.meta_step import MetaFeed
from mtl_jax.training.stages import fine_tuning_config, meta_algorithm

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Setup:
    corpus: Corpus
    blueprint: Blueprint
    table: np.ndarray | None = None  # The first embedding. A resumed run needs it only for a new member.

    @classmethod
    def fresh(cls, config: Config, corpus: Corpus) -> "Setup":
        """`config` has been through `with_defaults`."""
        check_tasks(config, corpus.tasks)
        config = override(config, {"model.vectors": resolve_vectors(config.model)})
        pretrained = describe_pretrained(config.model.pretrained) if config.model.pretrained else None
        tokenizer, table = build_vocabulary(config.model, list(corpus.split("train").values()), config.seed)
        tasks = read_as_words(corpus.tasks, corpus.split("train")) if may_join(config) else corpus.tasks
        return cls(corpus, Blueprint(config, tasks, tokenizer, table.shape[1], pretrained), table)

    def first_params(self) -> Units:
        config = self.blueprint.config
        if isinstance(encoder := self.blueprint.encoder, PretrainedEncoder):
            weights, table = encoder.load(config.model.pretrained or "")
            return {EMBEDDING: table, ENCODER: weights}
        if self.table is None:
            _, self.table = build_vocabulary(
                config.model, list(self.corpus.split("train").values()), config.seed
            )
        return {EMBEDDING: self.table}

    @functools.cached_property
    def training_rows(self) -> dict[str, Rows]:
        rows = {}
        for name, examples in self.corpus.split("train").items():
            task, limit = self.blueprint.tasks[name], self.blueprint.config.data.max_length
            rows[name] = self.blueprint.preprocessor.encode(task, examples)
            note = ""
            if count := rows[name].shortened:
                fate = "are cut into windows" if task.word_level else "keep only their head and tail"
                note = f"; {count:,} are too long for data.max_length={limit} and {fate}"
            logger.info(
                f"{name}: {task.kind}{' of pairs' * task.pair}, {len(examples):,} training examples{note}."
            )
        return rows

    @functools.cached_property
    def dev_rows(self) -> dict[str, Rows]:
        return {
            name: self.blueprint.preprocessor.encode(
                self.blueprint.tasks[name], dataclasses.replace(examples, labels=None, heads=None)
            )
            for name, examples in self.corpus.split("dev").items()
        }

    def feeds(self, devices: int) -> list[Feed]:
        """One per member."""
        config, members = self.blueprint.config, dict(enumerate(self.blueprint.members))
        feeds = self._feeds(config, {n: own for n, own in members.items() if not own.fine_tuned}, devices)
        if fine_tuned := {n: own for n, own in members.items() if own.fine_tuned}:
            feeds += self._feeds(fine_tuning_config(config), fine_tuned, devices)
        return feeds

    def _feeds(self, config: Config, members: dict[int, Member], devices: int) -> list[Feed]:
        """Of one stage. Independent members divide `train.max_steps` in proportion to their sizes."""
        rows, meta = self.training_rows, meta_algorithm(config)
        buckets = choose_buckets(config, self.corpus.tasks, rows)
        schedules: list[Any] = []
        for member in members.values():
            trained = Layout(member.layout.tasks[name] for name in member.trains)
            if meta:
                schedules.append(
                    EpisodeSchedule(config, trained, rows, buckets, meta.tasks_per_step, meta.batches)
                )
            else:
                schedules.append(schedule_of(config, trained, rows, buckets))
        steps = np.array([schedule.steps_per_epoch for schedule in schedules]) * config.train.epochs
        if config.train.max_steps is not None and config.train.max_steps < steps.sum():
            steps = np.array(apportion(config.train.max_steps, steps))
        feed, vocabulary = MetaFeed if meta else Feed, self.blueprint.vocabulary_size
        return [
            feed(config, member.layout, rows, schedule, int(count), number, vocabulary, devices)
            for (number, member), schedule, count in zip(members.items(), schedules, steps, strict=True)
        ]
