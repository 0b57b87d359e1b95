"""From a config and its tasks to models."""

import dataclasses
import functools
from typing import Any

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.tokens.rows import Preprocessor
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import ENCODERS, Encoder, pretrained_family
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.losses import Regulariser
from mtl_jax.losses.perturbation import Perturbation
from mtl_jax.models import MultiTaskModel
from mtl_jax.models.stacking import TaskStack
from mtl_jax.runs.stage_tasks import check_stage_tasks, fine_tuned_tasks, source_tasks
from mtl_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Member:
    """One model of a run. Methods that share have one; the independent ones have one per task.

    Fine-tuning adds one for each of its tasks, which has the form of the first and trains that task alone.
    """

    layout: Layout
    model: MultiTaskModel
    trains: tuple[str, ...]  # Of the layout's tasks.
    fine_tuned: bool = False
    kept: tuple[str, ...] = ()  # See `Blueprint`.
    inherited: tuple[str, ...] = ()

    @functools.cached_property
    def stack(self) -> TaskStack:
        return TaskStack.of(self.model, self.layout)


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that a trained model is besides its parameters."""

    config: Config  # With no setting left to a default that could change.
    tasks: dict[str, Task]  # The main ones in the config's order, then the auxiliary ones.
    tokenizer: Tokenizer
    embedding_size: int
    pretrained: dict[str, Any] | None = None  # See `describe_pretrained`.
    sentences: dict[str, Any] | None = None  # For `frozen`. See `sentence_settings`.
    # Of a run that started from another: the tasks that it does not train, and the other's shared parameters.
    kept: tuple[str, ...] = ()
    inherited: tuple[str, ...] = ()

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        data, method = self.config.data, self.config.sharing
        limit = self.pretrained["max_positions"] if self.pretrained else None
        preprocessor = Preprocessor(self.tokenizer, data.max_length, method.joins_pairs, limit)
        if data.long_texts != "cut":
            counts_terms = method.linear and not method.uses_encoder
            preprocessor = dataclasses.replace(
                preprocessor, long_texts="whole" if counts_terms else "windows"
            )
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
        if not self.pretrained:
            return untrained_encoder(self.config)
        sizes = dict(self.pretrained)
        return pretrained_family(sizes.pop("model_type")).build(sizes, self.config.model)

    @functools.cached_property
    def members(self) -> list[Member]:
        members, sources = [], source_tasks(self.config, self.tasks)
        for layout in layouts(self.config, self.tasks):
            staged = (name for name, task in layout.tasks.items() if task.auxiliary or name in sources)
            trains = tuple(name for name in staged if name not in self.kept)
            members.append(Member(layout, self._model(layout), trains, False, self.kept, self.inherited))
        if names := fine_tuned_tasks(self.config, self.tasks):
            # A task's weight means nothing when it is alone.
            layout = Layout(dataclasses.replace(task, weight=1.0) for task in self.tasks.values())
            members += [Member(layout, self._model(layout), (n,), True, (), self.inherited) for n in names]
        return members

    def member_of(self, task: str) -> int:
        """The one that serves it. Under `slh` all train the auxiliary tasks, and the first serves them."""
        trained = [number for number, member in enumerate(self.members) if task in member.trains] or [0]
        return next((number for number in trained if self.members[number].fine_tuned), trained[0])

    @functools.cached_property
    def served(self) -> dict[int, tuple[str, ...]]:
        """The tasks of each member that serves any."""
        served: dict[int, tuple[str, ...]] = {}
        for name in self.tasks:
            number = self.member_of(name)
            served[number] = (*served.get(number, ()), name)
        return dict(sorted(served.items()))

    def _model(self, layout: Layout) -> MultiTaskModel:
        fields = {"vocabulary_size": self.vocabulary_size, "embedding_size": self.embedding_size}
        if self.sentences:
            fields |= {key: self.sentences[key] for key in ("pooling", "normalise")}
        longest = self.preprocessor.longest_row(any(task.pair for task in layout.tasks.values()))
        # In `Independent`, Flax would take one encoder in several models for one set of parameters.
        return _model(self.config, layout, self.encoder.clone(), max_length=longest, **fields)


def layouts(config: Config, tasks: dict[str, Task]) -> list[Layout]:
    """Those of the members before fine-tuning."""
    if not config.sharing.independent:
        return [Layout(tasks.values())]
    auxiliary = [task for task in tasks.values() if task.auxiliary]
    return [Layout([task, *auxiliary]) for task in tasks.values() if not task.auxiliary]


def untrained_encoder(config: Config) -> Encoder:
    return ENCODERS.create(config.model.block, config.options, **dict(config.model))


def build_regularisers(config: Config, model: MultiTaskModel) -> dict[str, Regulariser]:
    regularisers = config.sharing.build_regularisers(config, model)
    for name, regulariser in regularisers.items():
        if missing := [need for need in regulariser.needs if need not in model.provides]:
            raise UserError(
                f"The regulariser {name} reads `{missing[0]}`, which the model of method {config.method} "
                f"does not have. Choose another method, or take it out of `regularisers`."
            )
        regulariser.check(model)
    size = config.train.perturbation
    return regularisers | ({"perturbation": Perturbation(size)} if size else {})


def check_tasks(config: Config, tasks: dict[str, Task]) -> None:
    """Refuses a method that cannot work on these tasks, before anything is downloaded."""
    check_stage_tasks(config, tasks)
    if config.sharing.linear:
        for task in tasks.values():
            if kind_of(task).linear_model(1) is None:
                raise UserError(
                    f"method {config.method} has no linear model for {task.name}, whose kind is {task.kind}. "
                    f"Choose another method, or give the kind a `linear_model`."
                )
    for layout in layouts(config, tasks):
        build_regularisers(config, _model(config, layout, untrained_encoder(config), vocabulary_size=1))


def _model(config: Config, layout: Layout, encoder: Encoder, **fields: Any) -> MultiTaskModel:
    fields["tasks"] = {name: layout.tasks[name] for name in layout.names}
    fields |= {"dropout": config.model.dropout or 0.0, "word_dropout": config.model.word_dropout}
    return config.sharing.model(
        config, **fields, **{"encoder": encoder} if config.sharing.uses_encoder else {}
    )
