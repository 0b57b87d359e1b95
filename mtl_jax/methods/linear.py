"""`frozen`, `tfidf` and `tfidf-pooled`: linear models on fixed features, which a convex solver fits."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from mtl_jax.config import Config, TaskConfig
from mtl_jax.config.overrides import flatten, given_keys
from mtl_jax.data.corpus import Corpus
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
        return super().defaults(config) | no_steps | {"model.vectors": "none"}

    def corpus(self, config: Config, main: Corpus) -> Corpus:
        """Returns the tasks with a softmax in the place of any CRF."""
        tasks = dict(main.tasks)
        for name, task in main.tasks.items():
            if "head" in (options := dict(task.options)):
                del options["head"]
                plain = dataclasses.replace(task, options=tuple(options.items()))
                tasks[name] = kind_of(plain).describe(
                    plain, main.data[name].splits["train"].labels or (), TaskConfig()
                )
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
    pooling: Literal["mean", "cls", "max"] | None = None
    prompt: str | None = None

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
        chosen = {key: value for key, value in dataclasses.asdict(self).items() if value is not None}
        return sentence_settings(source) | chosen
