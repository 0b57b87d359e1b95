"""The interface of a method. A config is checked without JAX, so methods import it only to build."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from mtl_jax.config import Config
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    import numpy as np

    from mtl_jax.data.corpus import Corpus
    from mtl_jax.models import MultiTaskModel

_ABOVE_FROZEN = 2e-3  # The learning rate of adapters and heads.


@dataclasses.dataclass(frozen=True)
class Method:
    """Builds a model from a config, and decides all else that differs between methods.

    A subclass implements `model`, and its dataclass fields are its config keys. `register_method` gives it a
    name for the config's `method`. The other defaults suit one network that all tasks train together.
    """

    fitter: ClassVar[str] = "gradient"  # A name in `experiment.fitter.FITTERS`.
    baseline: ClassVar[str] = "single-stack"  # The method that a study compares it with.
    is_baseline: ClassVar[bool] = False  # Whether a study compares others with it.
    in_every_study: ClassVar[bool] = False  # Whether a study fits it unasked, so that it needs no arm.
    learns_shared_layers: ClassVar[bool] = True  # Whether a later run can start from its shared layers.
    learns_relations: ClassVar[bool] = False  # Whether it has `relations`.
    uses_encoder: ClassVar[bool] = True  # Whether its model has the field `encoder`.
    takes_pretrained: ClassVar[bool] = True
    long_texts: ClassVar[Literal["windows", "whole"]] = "windows"  # How it reads all of a long text.

    # The model.

    def model(self, config: Config, **fields: Any) -> "MultiTaskModel":
        """Returns the model. `fields` are those of `MultiTaskModel`, with `encoder` if `uses_encoder`."""
        raise NotImplementedError

    def tasks_by_model(self, tasks: Mapping[str, Task]) -> dict[str, list[Task]]:
        """Returns the tasks of each model that it trains, by the subfolder of that model's checkpoints."""
        return {"": list(tasks.values())}

    @property
    def joins_pairs(self) -> bool:
        """Whether its model reads a pair as one sequence."""
        return self.uses_encoder

    @property
    def reads_all_tasks(self) -> bool:
        """Whether a further task changes the function of the others, even if no parameter moves."""
        return False

    @property
    def regularisers(self) -> tuple[str, ...]:
        """The registered names of the method's regularisers, to which the config's are added."""
        return ()

    def rate_scales(self, config: Config, model: "MultiTaskModel") -> dict[str, float]:
        """Returns factors on the learning rate, by the name of a shared or per-task parameter."""
        return {}

    def freezes_encoder(self, config: Config) -> bool:
        """Returns whether nothing is trained of the encoder that the run starts from."""
        return config.model.freeze == "shared"

    def on_pretrained(self) -> "Method":
        """Returns the method that this one's name stands for when `model.pretrained` is set."""
        return self

    # The config.

    def check(self, config: Config) -> None:
        """Raises `UserError` for a key that the method cannot follow."""
        self._check_model(config)
        if config.train.folds:
            raise UserError(
                "train.folds is for the linear methods, such as frozen. Leave it out, or choose one."
            )
        for name, task in config.tasks.items():
            if task.unlabelled and not config.teacher:
                raise UserError(f"tasks.{name}.unlabelled needs a run to answer its texts. Set teacher=RUN.")

    def check_tasks(self, config: Config, tasks: Mapping[str, Task]) -> None:
        """Raises `UserError` for a task that the method cannot learn."""

    def defaults(self, config: Config) -> dict[str, Any]:
        """Returns values by dotted key for what the config leaves open, and for what the method dictates."""
        from mtl_jax.encoders import Encoder, PretrainedEncoder, untrained_encoder

        model, train, frozen = config.model, config.train, self.freezes_encoder(config)
        encoder: Any = PretrainedEncoder if model.pretrained else Encoder
        if self.uses_encoder and not model.pretrained:
            encoder = untrained_encoder(config)
        rate = train.learning_rate or (
            _ABOVE_FROZEN if model.pretrained and frozen else encoder.learning_rate
        )
        # HTAN's generators feed back on themselves. At 2e-2 their α can grow until the next block saturates.
        generator_rate = 1e-3 if model.pretrained else min(rate, 2e-3)
        return {
            "model.dropout": (0.1 if model.pretrained else 0.25) if model.dropout is None else model.dropout,
            "model.train_vectors": model.train_vectors and not frozen and model.freeze in ("none", 0),
            "model.word_shapes": model.word_shapes and not model.pretrained,
            "train.learning_rate": rate,
            "train.perturbation": encoder.perturbation if train.perturbation is None else train.perturbation,
            "htan.learning_rate": config.htan.learning_rate or generator_rate,
        }

    def downloads(self, config: Config, corpus: "Corpus") -> dict[str, Any]:
        """Returns the keys that name the vectors or the encoder to start from. It may fetch them."""
        from mtl_jax.data.languages import resolve_vectors

        return {"model.vectors": resolve_vectors(config.model, corpus)}

    def fixed_by_warm_start(self, config: Config, earlier: Config, earlier_method: "Method") -> list[str]:
        """Returns keys that must be as in the earlier run. Refuses a run that it cannot start from."""
        if not self.learns_shared_layers:
            raise UserError(
                f"method {config.method} shares nothing, so it cannot start from a run. Leave it out."
            )
        if self.uses_encoder != earlier_method.uses_encoder:
            raise UserError(
                f"The shared layers of method {earlier.method} do not fit method {config.method}. Leave "
                f"`method` out, or train without --from."
            )
        return ["method", "label_embedding.form"] if config.init_keep == "all" else []

    # The data.

    @property
    def has_hierarchy(self) -> bool:
        """Whether it trains on the config's `auxiliary` data."""
        return False

    def corpus(self, config: Config, main: "Corpus") -> "Corpus":
        """Returns the tasks that it trains, given the main ones."""
        return main

    # What a report shows.

    @property
    def joins_labels(self) -> bool:
        """Whether it has `label_vectors`."""
        return False

    def label_vectors(self, model: "MultiTaskModel", params: Any) -> tuple[list[str], "np.ndarray"]:
        """Returns the labels' names, and their embeddings [labels, width]."""
        from mtl_jax.models.label_embedding import label_vectors

        return label_vectors(model, params)

    def relations(
        self, model: "MultiTaskModel", params: Any, state: Mapping[str, Any]
    ) -> dict[str, "np.ndarray"]:
        """Returns `alpha`, `beta` and `metric`, from a checkpoint's parameters and flat state."""
        raise NotImplementedError

    def _check_model(self, config: Config) -> None:
        model = config.model
        if model.pretrained and not self.takes_pretrained:
            raise UserError(
                f"method {config.method} cannot use model.pretrained. Choose single, hard, C, mmoe, lora, "
                f"frozen, taan or an htan method, to which regularisers=adversarial adds E; or take its "
                f"token table with model.vectors=hub:ID."
            )
        if config.train.schedule == "jmt" and not self.has_hierarchy:
            raise UserError("train.schedule=jmt stages the auxiliary tasks. Choose a method with A, or slh.")
        if model.freeze not in ("none", 0) and not (config.init_from or model.pretrained):
            raise UserError(
                f"model.freeze={model.freeze} would hold random weights. Give --from RUN or model.pretrained."
            )


class OneModelPerTask(Method):
    """Trains a separate model for each main task, with any auxiliary tasks."""

    learns_shared_layers = False

    def tasks_by_model(self, tasks: Mapping[str, Task]) -> dict[str, list[Task]]:
        main = [task for task in tasks.values() if not task.auxiliary]
        auxiliary = [task for task in tasks.values() if task.auxiliary]
        # The folders are numbered, since a task's name need not suit a path.
        return {f"task_{number}": [task, *auxiliary] for number, task in enumerate(main)}

    def check(self, config: Config) -> None:
        super().check(config)
        if config.train.balancer != "fixed":
            raise UserError(f"method {config.method} trains each task alone, so set train.balancer=fixed.")
        if config.train.fine_tune_epochs or config.train.source_tasks:
            key = "train.fine_tune_epochs" if config.train.fine_tune_epochs else "train.source_tasks"
            raise UserError(
                f"method {config.method} trains each task alone from the start, so it has no use for {key}. "
                f"Leave that out, or choose a method that shares, such as hard."
            )


@dataclasses.dataclass(frozen=True)
class Unknown(Method):
    """Stands in for a method whose module has not been imported."""

    reason: str

    def model(self, config: Config, **fields: Any) -> "MultiTaskModel":
        raise UserError(self.reason)
