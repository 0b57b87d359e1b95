"""Typed, frozen, validated settings."""

from mtl_jax.config.data import TaskConfig
from mtl_jax.config.experiment import Config
from mtl_jax.config.loading import load_config
from mtl_jax.config.model import (
    AdversarialConfig,
    AuxiliaryConfig,
    HtanConfig,
    LabelEmbeddingConfig,
    ModelConfig,
    OrthogonalityConfig,
)
from mtl_jax.config.overrides import override
from mtl_jax.config.splits import DataConfig
from mtl_jax.config.study import StudyConfig
from mtl_jax.config.train import DistillationConfig, TrainConfig

__all__ = [
    "AdversarialConfig",
    "AuxiliaryConfig",
    "Config",
    "DataConfig",
    "DistillationConfig",
    "HtanConfig",
    "LabelEmbeddingConfig",
    "ModelConfig",
    "OrthogonalityConfig",
    "StudyConfig",
    "TaskConfig",
    "TrainConfig",
    "load_config",
    "override",
]
