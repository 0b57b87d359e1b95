"""Everything that comes before the first step."""

import dataclasses
import functools
import logging

import numpy as np

from mtl_jax.config import Config, override
from mtl_jax.data.batches.schedule import Schedule, apportion, choose_buckets
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.vocabulary import build_vocabulary, resolve_vectors
from mtl_jax.encoders import PretrainedEncoder, describe_pretrained
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.models.stacking import Units
from mtl_jax.runs.blueprint import Blueprint, check_tasks
from mtl_jax.training.corpus import Corpus
from mtl_jax.training.feed import Feed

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
        return cls(corpus, Blueprint(config, corpus.tasks, tokenizer, table.shape[1], pretrained), table)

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
            task, limit = self.corpus.tasks[name], self.blueprint.config.data.max_length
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
                self.corpus.tasks[name], dataclasses.replace(examples, labels=None, heads=None)
            )
            for name, examples in self.corpus.split("dev").items()
        }

    def feeds(self, devices: int) -> list[Feed]:
        """One per member. Independent members divide `train.max_steps` in proportion to their sizes."""
        config, rows, members = self.blueprint.config, self.training_rows, self.blueprint.members
        buckets = choose_buckets(config, self.corpus.tasks, rows)
        schedules = [Schedule(config, member.layout, rows, buckets) for member in members]
        steps = np.array([schedule.steps_per_epoch for schedule in schedules]) * config.train.epochs
        if config.train.max_steps is not None and config.train.max_steps < steps.sum():
            steps = np.array(apportion(config.train.max_steps, steps))
        vocabulary = self.blueprint.vocabulary_size
        return [
            Feed(config, member.layout, rows, schedule, int(steps[number]), number, vocabulary, devices)
            for number, (member, schedule) in enumerate(zip(members, schedules, strict=True))
        ]
