"""The whole config, and the checks that span its sections."""

import re
from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from mtl_jax.config.data import TaskConfig
from mtl_jax.config.method_names import DEFAULT, canonical_name
from mtl_jax.config.model import (
    AdversarialConfig,
    AuxiliaryConfig,
    HtanConfig,
    LabelEmbeddingConfig,
    ModelConfig,
    OrthogonalityConfig,
)
from mtl_jax.config.section import Section
from mtl_jax.config.splits import DataConfig
from mtl_jax.config.study import StudyConfig
from mtl_jax.config.train import DistillationConfig, TrainConfig


class Config(Section):
    """The tasks of an experiment, and all of its settings. It is frozen: `override` gives a changed copy."""

    modules: tuple[str, ...] = ()
    """Modules of your own, by import name or file, that register what the config names."""
    method: str = DEFAULT
    """A named method, or letters from ABCDE."""
    regularisers: tuple[str, ...] = ()
    """Loss terms to add to the method's own, such as `adversarial`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The keys of a method, encoder, task kind, regulariser or algorithm, as `options.NAME.KEY`."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides initialisation, dropout and the order of the data."""
    tasks: dict[str, TaskConfig] = Field(default_factory=dict)
    """The main tasks, by name."""
    init_from: str | None = None
    """A run or export to start from. `--from` sets it."""
    init_keep: Literal["all", "shared"] = "all"
    """What is kept of that run: its tasks too, or only what they share."""
    earlier_tasks: tuple[dict[str, TaskConfig], ...] = ()
    """The `tasks` of that run and of those before it, oldest first. It is filled in for you."""
    teacher: str | None = None
    """A run or export whose answers are learnt too."""
    distillation: DistillationConfig = DistillationConfig()
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    auxiliary: AuxiliaryConfig = AuxiliaryConfig()
    label_embedding: LabelEmbeddingConfig = LabelEmbeddingConfig()
    orthogonality: OrthogonalityConfig = OrthogonalityConfig()
    adversarial: AdversarialConfig = AdversarialConfig()
    htan: HtanConfig = HtanConfig()
    study: StudyConfig = StudyConfig()
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named sets of overrides that `compare --methods` takes like methods."""

    @property
    def synthetic(self) -> bool:
        """Whether any scores are on made-up data, which must be said wherever they are shown."""
        return any(task.synthetic for task in self.tasks.values())

    @pydantic.field_validator("method")
    @classmethod
    def _known_method(cls, name: str, info: pydantic.ValidationInfo) -> str:
        return canonical_name(name, modules_to_come=bool(info.data.get("modules")))

    @pydantic.field_validator("tasks")
    @classmethod
    def _usable_names(cls, tasks: dict[str, TaskConfig]) -> dict[str, TaskConfig]:
        for name in tasks:
            if not name.strip() or re.search(r"[\x00-\x1f]", name):
                raise ValueError(f"{name!r} cannot name a task. Use visible characters.")
        return tasks

    @pydantic.model_validator(mode="after")
    def _parts_fit(self) -> Self:
        model = self.model
        if self.train.folds == 1:
            raise ValueError("train.folds takes 2 or more, or 0 for no cross-validation.")
        if model.pretrained and model.causal:
            raise ValueError("a pretrained encoder reads in both directions. Set model.causal=false.")
        if model.block == "attention" and 2 * model.hidden_size % model.attention_heads:
            raise ValueError("model.attention_heads must divide twice model.hidden_size.")
        return self
