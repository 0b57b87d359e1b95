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
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.rows import MAX_STEP_TOKENS, Rows
from mtl_jax.data.tokens.vocabulary import build_vocabulary, resolve_vectors
from mtl_jax.encoders import PretrainedEncoder, describe_pretrained
from mtl_jax.experiment.distillation import Teacher
from mtl_jax.experiment.joining import may_join, schedule_of
from mtl_jax.experiment.stages import fine_tuning_config, meta_algorithm
from mtl_jax.experiment.warm_start import Earlier
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.models.stacking import Units
from mtl_jax.runs.blueprint import Blueprint, Member, check_tasks
from mtl_jax.training.data_loader import Feed
from mtl_jax.training.meta_step import MetaFeed

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Setup:
    corpus: Corpus
    blueprint: Blueprint
    table: np.ndarray | None = None  # The first embedding. A resumed run needs it only for a new member.
    teacher: Teacher | None = None
    # On a pretrained encoder, each task's latest predictions on dev, with their step.
    latest_dev: dict[str, tuple[int, Predictions]] = dataclasses.field(default_factory=dict)

    @classmethod
    def fresh(cls, config: Config, corpus: Corpus) -> "Setup":
        """`config` has been through `with_defaults`."""
        tasks = read_as_words(corpus.tasks, corpus.split("train")) if may_join(config) else corpus.tasks
        if config.init_from:
            return cls(corpus, Earlier.of(config).extended(config, tasks, corpus))
        check_tasks(config, corpus.tasks)
        config = override(config, {"model.vectors": resolve_vectors(config.model)})
        pretrained = describe_pretrained(config.model.pretrained) if config.model.pretrained else None
        teacher = Teacher(config, corpus) if config.teacher else None
        tokenizer, table = build_vocabulary(config.model, _vocabulary_texts(corpus, teacher), config.seed)
        return cls(corpus, Blueprint(config, tasks, tokenizer, table.shape[1], pretrained), table, teacher)

    def __post_init__(self) -> None:
        config = self.blueprint.config
        if config.init_from:  # A task that goes on may have more labels than its new rows show.
            tasks = {name: self.blueprint.tasks[name] for name in self.corpus.tasks}
            self.corpus = Corpus(tasks, self.corpus.data)
        if config.teacher and not self.teacher:
            self.teacher = Teacher(config, self.corpus)

    def first_params(self) -> Units:
        config = self.blueprint.config
        if config.init_from:
            return Earlier.of(config).first_params(self.blueprint)
        if isinstance(encoder := self.blueprint.encoder, PretrainedEncoder):
            weights, table = encoder.load(config.model.pretrained or "")
            return {EMBEDDING: table, ENCODER: weights}
        if self.table is None:
            texts = _vocabulary_texts(self.corpus, self.teacher)
            _, self.table = build_vocabulary(config.model, texts, config.seed)
        return {EMBEDDING: self.table}

    @functools.cached_property
    def training_rows(self) -> dict[str, Rows]:
        rows, preprocessor = {}, self.blueprint.preprocessor
        for name, examples in self.corpus.split("train").items():
            task = self.blueprint.tasks[name]
            if self.teacher:
                rows[name] = self.teacher.rows(task, Layout(self.blueprint.tasks.values()), preprocessor)
            else:
                rows[name] = preprocessor.encode(task, examples)
            kind = f"{task.kind} of pairs" if task.pair else task.kind
            note = _long_texts_note(rows[name], self.blueprint.config.data.max_length)
            logger.info(f"{name}: {kind}, {len(examples):,} training examples{note}.")
        return rows

    @functools.cached_property
    def dev_rows(self) -> dict[str, Rows]:
        return {
            name: self.blueprint.preprocessor.encode(
                self.blueprint.tasks[name], dataclasses.replace(examples, labels=None, heads=None)
            )
            for name, examples in self.corpus.split("dev").items()
        }

    def feeds(self, devices: int, on_cpu: bool = False) -> list[Feed]:
        """One per member."""
        config, members = self.blueprint.config, dict(enumerate(self.blueprint.members))
        feeds = self._feeds(config, {n: own for n, own in members.items() if not own.fine_tuned}, devices)
        if fine_tuned := {n: own for n, own in members.items() if own.fine_tuned}:
            feeds += self._feeds(fine_tuning_config(config), fine_tuned, devices)
        return [dataclasses.replace(feed, on_cpu=on_cpu) for feed in feeds]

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
        stage = tuple(schedules)
        return [
            feed(config, member.layout, rows, schedule, int(count), number, vocabulary, devices, stage)
            for (number, member), schedule, count in zip(members.items(), schedules, steps, strict=True)
        ]


def _long_texts_note(rows: Rows, max_length: int) -> str:
    """Returns the end of a log line, which says what happens to the texts that are too long."""
    if not rows.too_long:
        return ""
    note = f"; {rows.too_long:,} are too long for data.max_length={max_length} and "
    if rows.starts is None and not rows.window_length:
        return note + "keep only their head and tail"
    note += "are read in windows"
    if sampled := np.sum(rows.token_counts > rows.longest * rows.lengths.shape[1]):
        note += f". Of {sampled:,}, each step reads another sample of about {MAX_STEP_TOKENS:,} tokens"
    return note


def _vocabulary_texts(corpus: Corpus, teacher: Teacher | None) -> list[Examples]:
    return [*corpus.split("train").values(), *(teacher.unlabelled.values() if teacher else ())]
