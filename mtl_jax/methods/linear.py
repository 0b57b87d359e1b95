"""`frozen`, `contrastive`, `tfidf` and `tfidf-pooled`: linear models, which a convex solver fits."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from mtl_jax.config import Config, TaskConfig
from mtl_jax.config.overrides import flatten, given_keys
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.describe import with_head
from mtl_jax.data.descriptions import labels_single_texts
from mtl_jax.data.languages import default_encoder
from mtl_jax.encoders.sentences import sentence_settings
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.methods.base import Method, OneModelPerTask
from mtl_jax.models import MultiTaskModel
from mtl_jax.models.frozen import FrozenEncoder
from mtl_jax.models.tfidf import TfidfModel
from mtl_jax.tasks import Task

WHOLE_TEXT = 20_000  # Tokens that TF-IDF reads at once, since length costs it little.
LOWER_LAYER = 0.33
_OF_NETWORKS = ("teacher", "regularisers", "train.fine_tune_epochs", "train.source_tasks")


class Linear(Method):
    """What the linear methods have in common: no steps, no dropout and no CRF."""

    in_every_study = True
    learns_shared_layers = False

    def check(self, config: Config) -> None:
        self._check_model(config)
        if key := next(filter(flatten(config).get, _OF_NETWORKS), None):
            raise UserError(
                f"method {config.method} is a linear model that a solver fits, so it has no use for {key}. "
                f"Leave that out, or choose a network, such as hard."
            )

    def check_tasks(self, config: Config, tasks: Mapping[str, Task]) -> None:
        for task in tasks.values():
            if kind_of(task).linear_model(1) is None:
                raise UserError(
                    f"method {config.method} has no linear model for {task.name}, whose kind is {task.kind}. "
                    f"Choose another method, or give the kind a `linear_model`."
                )

    def defaults(self, config: Config) -> dict[str, Any]:
        no_steps = {"model.dropout": 0.0, "train.learning_rate": None, "htan.learning_rate": None}
        return super().defaults(config) | no_steps | {"model.vectors": "none", "model.word_shapes": False}

    def corpus(self, config: Config, main: Corpus) -> Corpus:
        """Returns the tasks with a softmax in the place of any CRF."""
        tasks = dict(main.tasks)
        for name, task in main.tasks.items():
            labels = main.data[name].splits["train"].labels or ()
            plain = with_head(task, labels, "softmax", config.model.valid_tags)
            if plain.options != task.options:
                # Without any constraint, a span may open with an `I-` tag again.
                constrained = "head" in dict(plain.options)
                tasks[name] = plain if constrained else kind_of(plain).describe(plain, labels, TaskConfig())
        return main if tasks == main.tasks else dataclasses.replace(main, tasks=tasks)


class Tfidf(Linear, OneModelPerTask):
    """Fits a `TfidfModel` to each task."""

    fitter = "tfidf"
    long_texts = "whole"
    uses_encoder = takes_pretrained = False

    def model(self, config: Config, **fields: Any) -> MultiTaskModel:
        return TfidfModel(**fields)

    def defaults(self, config: Config) -> dict[str, Any]:
        length = config.data.max_length if "data.max_length" in given_keys(config) else WHOLE_TEXT
        return super().defaults(config) | {"data.max_length": length}


class TfidfPooled(Tfidf):
    """Fits one `TfidfModel` to all tasks that have the same labels."""

    fitter = "tfidf-pooled"


@dataclasses.dataclass(frozen=True)
class Frozen(Linear):
    """Fits a linear head for each task to the vectors of a sentence encoder."""

    # By default the encoder's own.
    pooling: Literal["mean", "cls", "max", "lasttoken"] | None = None
    prompt: str | None = None
    lower_layer: Annotated[float, Field(gt=0, lt=1)] | None = None  # See `FrozenEncoder`.

    fitter = "frozen"
    joins_pairs = False

    def model(self, config: Config, **fields: Any) -> MultiTaskModel:
        return FrozenEncoder(**fields)

    def freezes_encoder(self, config: Config) -> bool:
        return True

    def downloads(self, config: Config, corpus: Corpus) -> dict[str, Any]:
        source = config.model.pretrained or default_encoder(corpus)
        sentence_settings(source)
        return {"model.pretrained": source}

    def sentence_settings(self, source: str) -> dict[str, Any]:
        """Returns how the encoder makes a sentence's vector, with the config's own choices."""
        chosen = {key: getattr(self, key) for key in ("pooling", "prompt", "lower_layer")}
        return sentence_settings(source) | {key: value for key, value in chosen.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Contrastive(Frozen):
    """Fine-tunes a sentence encoder to put texts with the same labels together, then fits linear heads."""

    lower_layer: Annotated[float, Field(gt=0, lt=1)] | None = LOWER_LAYER
    epochs: PositiveFloat = 3
    learning_rate: PositiveFloat = 1.5e-4
    temperature: PositiveFloat = 0.05

    fitter = "contrastive"
    in_every_study = False

    def check_tasks(self, config: Config, tasks: Mapping[str, Task]) -> None:
        super().check_tasks(config, tasks)
        if not any(map(labels_single_texts, tasks.values())):
            raise UserError(
                "method contrastive learns from classes or label sets of single texts, and no task has any. "
                "Choose frozen, or hard with model.pretrained."
            )
