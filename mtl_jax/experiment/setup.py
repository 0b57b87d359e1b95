"""What a network needs before its first step: its spec, its initial parameters and each stage's data."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import optax

from mtl_jax.config import Config, override
from mtl_jax.data.batches.buckets import Buckets, Tiling, choose_buckets
from mtl_jax.data.batches.episodes import EpisodeSchedule
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.joint_rows import JointSchedule, find_joint_rows, read_as_words
from mtl_jax.data.batches.schedule import Schedule, apportion
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.descriptions import description_rows
from mtl_jax.data.examples import Examples, concatenate
from mtl_jax.data.full_stops import with_full_stops
from mtl_jax.data.tokens.rows import MAX_STEP_TOKENS, Rows
from mtl_jax.data.tokens.vocabulary import build_vocabulary
from mtl_jax.encoders import PretrainedEncoder, describe_pretrained
from mtl_jax.encoders.heads import CheckpointHead
from mtl_jax.experiment.distillation import Teacher
from mtl_jax.experiment.recipe import loss_scales
from mtl_jax.experiment.warm_start import WarmStart
from mtl_jax.kinds import kind_of
from mtl_jax.losses.perturbation import Perturbation
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING, TASKS
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.models.stacking import StackedParams
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.tasks import Task
from mtl_jax.training.algorithms import meta_algorithm
from mtl_jax.training.balancers import get_balancer
from mtl_jax.training.data_loader import DataLoader
from mtl_jax.training.meta_step import MetaDataLoader, MetaTrainer
from mtl_jax.training.step import Trainer

logger = logging.getLogger(__name__)

_COPIES = 2  # Of a label's description among the training rows.


@dataclasses.dataclass
class Setup:
    """A network's spec, with the rows that it trains on."""

    corpus: Corpus
    spec: ModelSpec
    table: np.ndarray | None = None  # The initial embedding. A resumed run needs it only for a new stage.
    teacher: Teacher | None = None

    @classmethod
    def fresh(cls, config: Config, corpus: Corpus) -> "Setup":
        """Builds the vocabulary and the spec of a new run, from a resolved config."""
        tasks = read_as_words(corpus.tasks, corpus.split("train")) if _joins_rows(config) else corpus.tasks
        if warm_start := WarmStart.of(config):
            return cls(corpus, warm_start.extended(config, tasks, corpus))
        pretrained = describe_pretrained(config.model.pretrained) if config.model.pretrained else None
        teacher = Teacher(config, corpus) if config.teacher else None
        tokenizer, table = build_vocabulary(config.model, _vocabulary_texts(corpus, teacher), config.seed)
        tasks = {name: kind_of(task).for_model(task, tokenizer, pretrained) for name, task in tasks.items()}
        spec = ModelSpec(config, _with_pretrained_heads(config, tasks), tokenizer, table.shape[1], pretrained)
        return cls(corpus, spec, table, teacher)

    def __post_init__(self) -> None:
        config = self.spec.config
        if config.init_from:  # A task that goes on may have more labels than its new rows show.
            tasks = {name: self.spec.tasks[name] for name in self.corpus.tasks}
            self.corpus = dataclasses.replace(self.corpus, tasks=tasks)
        if config.teacher and not self.teacher:
            self.teacher = Teacher(config, self.corpus)

    def initial_params(self, stage: Stage | None = None) -> StackedParams:
        """Returns the parameters that do not start at random in a stage, by default the first."""
        config = self.spec.config
        if warm_start := WarmStart.of(config):
            return warm_start.initial_params(self.spec)
        if isinstance(encoder := self.spec.encoder, PretrainedEncoder):
            weights, table = encoder.load(config.model.pretrained or "")
            stage, head = stage or self.spec.stages[0], CheckpointHead(config.model.pretrained or "")
            started = (task for task in stage.layout.tasks.values() if task.pretrained_head)
            heads = {task.name: head.params(task, table, encoder.width) for task in started}
            return stage.stack.stack({EMBEDDING: table, ENCODER: weights, TASKS: heads}, stage.layout.names)
        if self.table is None:
            texts = _vocabulary_texts(self.corpus, self.teacher)
            tokenizer, self.table = build_vocabulary(config.model, texts, config.seed)
            if tokenizer.backend.get_vocab_size() < self.spec.vocabulary_size:  # Format 2 never pruned one.
                whole = config.model.model_copy(update={"max_vectors": self.spec.vocabulary_size})
                _, self.table = build_vocabulary(whole, texts, config.seed)
        return {EMBEDDING: self.table}

    @functools.cached_property
    def training_rows(self) -> dict[str, Rows]:
        rows, preprocessor = {}, self.spec.preprocessor
        for name, examples in with_full_stops(self.spec.tasks, self.corpus.split("train")).items():
            task = self.spec.tasks[name]
            labelled = (
                concatenate([examples, *[description_rows(task)] * _COPIES])
                if task.descriptions
                else examples
            )
            if self.teacher:
                rows[name] = self.teacher.rows(task, labelled, Layout(self.spec.tasks.values()), preprocessor)
            else:
                rows[name] = preprocessor.encode(task, labelled)
            kind = f"{task.kind} of pairs" if task.pair else task.kind
            note = _long_texts_note(rows[name], self.spec.config.data.max_length)
            logger.info(f"{name}: {kind}, {len(examples):,} training examples{note}.")
        return rows

    @functools.cached_property
    def dev_rows(self) -> dict[str, Rows]:
        return {
            name: self.spec.preprocessor.encode(
                self.spec.tasks[name], dataclasses.replace(examples, labels=None, heads=None)
            )
            for name, examples in self.corpus.split("dev").items()
        }

    def data_loaders(
        self, devices: int, on_cpu: bool = False, local_devices: tuple[int, ...] | None = None
    ) -> list[DataLoader]:
        """Returns each stage's data loader, which also holds that stage's config."""
        config, stages = self.spec.config, self.spec.stages
        recurrent = config.model.block == "lstm" and not config.model.pretrained
        tiling = Tiling(on_cpu, self.spec.preprocessor.limit, recurrent)
        loaders = self._loaders(config, [stage for stage in stages if not stage.fine_tuned], devices, tiling)
        if fine_tuned := [stage for stage in stages if stage.fine_tuned]:
            loaders += self._loaders(_fine_tuning_config(config), fine_tuned, devices, tiling)
        return [dataclasses.replace(loader, on_cpu=on_cpu, local_devices=local_devices) for loader in loaders]

    def _loaders(self, config: Config, stages: list[Stage], devices: int, tiling: Tiling) -> list[DataLoader]:
        """Returns the loaders of stages with one config, which divide `train.max_steps` by their sizes."""
        rows = self.training_rows
        buckets = choose_buckets(config, self.corpus.tasks, rows, tiling, packed=not meta_algorithm(config))
        trained = (Layout(stage.layout.tasks[name] for name in stage.trains) for stage in stages)
        schedules: tuple[Any, ...] = tuple(
            _schedule(config, layout, rows, buckets, tiling) for layout in trained
        )
        epochs = [max(config.train.epochs, each.epochs_for(config.train.min_steps)) for each in schedules]
        steps = np.array([schedule.steps_per_epoch for schedule in schedules]) * epochs
        if config.train.max_steps is not None and config.train.max_steps < steps.sum():
            steps = np.array(apportion(config.train.max_steps, steps))
        loader, vocabulary = (
            MetaDataLoader if meta_algorithm(config) else DataLoader,
            self.spec.vocabulary_size,
        )
        return [
            loader(
                config,
                stage.layout,
                rows,
                schedule,
                int(count),
                stage.index,
                vocabulary,
                devices,
                schedules,
                loss_scales=loss_scales(self.corpus.only(stage.trains)) if config.train.scale_losses else {},
            )
            for stage, schedule, count in zip(stages, schedules, steps, strict=True)
        ]


def _with_pretrained_heads(config: Config, tasks: Mapping[str, Task]) -> dict[str, Task]:
    """Marks the tasks that start from the checkpoint's own head."""
    if not (config.model.pretrained and config.model.pretrained_heads):
        return dict(tasks)
    head, joined = CheckpointHead(config.model.pretrained), method_of(config).joins_labels
    offered = {
        name: task if joined and kind_of(task).anchors(task) else head.offered_to(task)
        for name, task in tasks.items()
    }
    if started := [name for name, task in offered.items() if task.pretrained_head and not task.auxiliary]:
        logger.info(f"The head of {config.model.pretrained} is the start for {', '.join(started)}.")
    return offered


def trainer_of(
    stage: Stage, config: Config, optimizer: optax.GradientTransformation | None = None
) -> Trainer:
    """Returns a stage's trainer, from the config that its data loader holds."""
    trainer = (MetaTrainer if meta_algorithm(config) else Trainer).from_config(stage, config, optimizer)
    if not stage.fine_tuned:
        return trainer
    kept = tuple((name, each) for name, each in trainer.regularisers if isinstance(each, Perturbation))
    return dataclasses.replace(trainer, regularisers=kept)


def _fine_tuning_config(config: Config) -> Config:
    """Returns the settings of the fine-tuning stages, as those of a run of their own."""
    train = config.train
    changes: dict[str, Any] = {
        "epochs": train.fine_tune_epochs,
        "min_steps": train.min_steps // 4,  # It starts from a model that has learnt already.
        "max_steps": None,
        "learning_rate": train.fine_tune_learning_rate or train.learning_rate,
        "algorithm": "joint" if meta_algorithm(config) else train.algorithm,
        "schedule": "sampled",
        "balancer": "fixed",
        "balancer_options": {},
    }
    return override(config, {f"train.{key}": value for key, value in changes.items()})


def _joins_rows(config: Config) -> bool:
    """Returns whether tasks that label the same texts may share a pass."""
    # A balancer that compares the tasks' gradients needs a backward pass for each anyway.
    balancer = get_balancer(config.train.balancer, config.train.balancer_options)
    apart = balancer.needs_gradients or meta_algorithm(config) or not method_of(config).learns_shared_layers
    return config.train.joint_rows and not apart


def _schedule(
    config: Config, layout: Layout, rows: Mapping[str, Rows], buckets: Buckets, tiling: Tiling
) -> Schedule:
    if meta := meta_algorithm(config):
        return EpisodeSchedule(config, layout, rows, buckets, meta.tasks_per_step, meta.batches)
    joint = find_joint_rows(layout.tasks.values(), rows) if _joins_rows(config) else []
    # A step's main tasks read either the same texts, or each its own.
    if not joint or (config.train.schedule == "all" and len(joint[0].numbers) < len(layout.main)):
        return Schedule(config, layout, rows, buckets)
    for each in joint:
        logger.info(f"{', '.join(each.numbers)} train together, on {len(each.texts):,} joint rows.")
    return JointSchedule(config, layout, rows, joint, tiling)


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
    described = [description_rows(task) for task in corpus.tasks.values() if task.descriptions]
    return [
        *with_full_stops(corpus.tasks, corpus.split("train")).values(),
        *described,
        *(teacher.unlabelled.values() if teacher else ()),
    ]
