"""From a config and its tasks to Flax models, and to the stages in which those are trained."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import Encoder, pretrained_family, untrained_encoder
from mtl_jax.errors import UserError
from mtl_jax.losses import REGULARISERS, Regulariser
from mtl_jax.losses.perturbation import Perturbation
from mtl_jax.methods import method_of
from mtl_jax.models import MultiTaskModel
from mtl_jax.models.stacking import TaskStack
from mtl_jax.runs.files import CHECKPOINTS
from mtl_jax.runs.stage_tasks import fine_tuned_tasks, source_tasks
from mtl_jax.tasks import Task

FINE_TUNED = f"{CHECKPOINTS}/fine_tuned"


@dataclasses.dataclass(frozen=True)
class Stage:
    """One model of a run, with the tasks that it trains and the folder of its checkpoints.

    A method that shares has one stage, and one that trains tasks alone has one for each. Fine-tuning adds a
    stage for each of its tasks, whose model has the form of the first.
    """

    index: int
    name: str  # For the log.
    checkpoints: str  # Inside the run folder.
    layout: Layout
    model: MultiTaskModel
    trains: tuple[str, ...]  # Of the layout's tasks.
    fine_tuned: bool = False
    kept: tuple[str, ...] = ()  # See `ModelSpec`.
    inherited: tuple[str, ...] = ()

    @functools.cached_property
    def stack(self) -> TaskStack:
        """The wrapper that stacks the tasks' parameters for the compiled step."""
        return TaskStack.of(self.model, self.layout)


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """All that a trained model is besides its parameters."""

    config: Config  # Resolved.
    tasks: dict[str, Task]  # The main ones in the config's order, then the auxiliary ones.
    tokenizer: Tokenizer
    embedding_size: int
    pretrained: dict[str, Any] | None = None  # See `describe_pretrained`.
    sentences: dict[str, Any] | None = None  # For a sentence encoder. See `sentence_settings`.
    # After a warm start: the earlier tasks that are not trained, and the earlier run's shared parameters.
    kept: tuple[str, ...] = ()
    inherited: tuple[str, ...] = ()

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        """What turns this model's texts into rows of tokens."""
        data, method = self.config.data, method_of(self.config)
        limit = self.pretrained["max_positions"] if self.pretrained else None
        preprocessor = Preprocessor(self.tokenizer, data.max_length, method.joins_pairs, limit)
        preprocessor = dataclasses.replace(preprocessor, word_shapes=self.config.model.word_shapes)
        if data.long_texts != "cut":
            preprocessor = dataclasses.replace(preprocessor, long_texts=method.long_texts)
        if not (limit and self.sentences):
            return preprocessor
        limit = min(limit, self.sentences["max_length"] or limit)
        return dataclasses.replace(
            preprocessor, limit=limit, prompt=self.sentences["prompt"], keeps_tail=False
        )

    @property
    def vocabulary_size(self) -> int:
        return self.pretrained["vocab_size"] if self.pretrained else self.tokenizer.backend.get_vocab_size()

    @functools.cached_property
    def encoder(self) -> Encoder:
        """The hidden layers as a Flax module, without their weights."""
        if not self.pretrained:
            return untrained_encoder(self.config)
        sizes = dict(self.pretrained)
        return pretrained_family(sizes.pop("model_type")).build(sizes, self.config.model)

    @functools.cached_property
    def stages(self) -> list[Stage]:
        """The stages, in the order in which they are fitted."""
        stages, sources = list[Stage](), source_tasks(self.config, self.tasks)
        folders = checkpoint_folders(self.config, self.tasks)

        def add(name: str, layout: Layout, trains: tuple[str, ...], **more: Any) -> None:
            index, model = len(stages), self._model(layout)
            stages.append(
                Stage(index, name, folders[index], layout, model, trains, inherited=self.inherited, **more)
            )

        for folder, tasks in method_of(self.config).tasks_by_model(self.tasks).items():
            names = (task.name for task in tasks if task.auxiliary or task.name in sources)
            trains = tuple(name for name in names if name not in self.kept)
            add(tasks[0].name if folder else self.config.method, Layout(tasks), trains, kept=self.kept)
        # A task's weight means nothing when it is alone.
        unweighted = Layout(dataclasses.replace(task, weight=1.0) for task in self.tasks.values())
        for name in fine_tuned_tasks(self.config, self.tasks):
            add(name, unweighted, (name,), fine_tuned=True)
        return stages

    def stage_of(self, task: str) -> Stage:
        """Returns the stage that serves a task: its fine-tuning, or else the first that trains it."""
        training = [stage for stage in self.stages if task in stage.trains] or self.stages
        return next((stage for stage in training if stage.fine_tuned and task in stage.trains), training[0])

    def _model(self, layout: Layout) -> MultiTaskModel:
        fields: dict[str, Any] = {
            "vocabulary_size": self.vocabulary_size,
            "embedding_size": self.embedding_size,
        }
        if self.sentences:
            fields |= {key: self.sentences.get(key) for key in ("pooling", "normalise", "lower_layer")}
            fields["dense"] = tuple(map(tuple, self.sentences.get("dense", ())))
        longest = self.preprocessor.longest_row(any(task.pair for task in layout.tasks.values()))
        # In `Independent`, Flax would take one encoder in several models for one set of parameters.
        return _model(self.config, layout, self.encoder.clone(), max_length=longest, **fields)


def checkpoint_folders(config: Config, tasks: dict[str, Task]) -> list[str]:
    """Returns the folder of each stage's checkpoints, without building any model."""
    first = (f"{CHECKPOINTS}/{name}".rstrip("/") for name in method_of(config).tasks_by_model(tasks))
    return [*first, *(f"{FINE_TUNED}/task_{n}" for n in range(len(fine_tuned_tasks(config, tasks))))]


def untrained_models(config: Config, tasks: dict[str, Task]) -> Iterator[MultiTaskModel]:
    """Yields the method's models without a vocabulary or a pretrained encoder, for checks to look at."""
    for group in method_of(config).tasks_by_model(tasks).values():
        yield _model(config, Layout(group), untrained_encoder(config), vocabulary_size=1)


def build_regularisers(config: Config, model: MultiTaskModel) -> dict[str, Regulariser]:
    """Returns the method's regularisers and the config's, by name. Refuses any that misfits the model."""
    regularisers = {}
    for name in dict.fromkeys([*method_of(config).regularisers, *config.regularisers]):
        regularisers[name] = regulariser = REGULARISERS.create(name, config.options, config=config)
        if missing := [need for need in regulariser.needs if need not in model.provides]:
            raise UserError(
                f"The regulariser {name} reads `{missing[0]}`, which the model of method {config.method} "
                f"does not have. Choose another method, or take it out of `regularisers`."
            )
        regulariser.check(model)
    size = config.train.perturbation
    return regularisers | ({"perturbation": Perturbation(size, config.train.perturb_every)} if size else {})


def _model(config: Config, layout: Layout, encoder: Encoder, **fields: Any) -> MultiTaskModel:
    method = method_of(config)
    fields["tasks"] = {name: layout.tasks[name] for name in layout.names}
    fields |= {"dropout": config.model.dropout or 0.0, "word_dropout": config.model.word_dropout}
    fields["word_shapes"] = config.model.word_shapes
    if method.uses_encoder:
        fields["encoder"] = encoder
    return method.model(config, **fields)
