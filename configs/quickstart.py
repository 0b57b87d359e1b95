"""Synthetic classification and regression, with tagging and parsing as auxiliary tasks. Offline.

Mean test score 0.998 on its three main tasks, which are made to be easy. A run takes 80 s on two cores.

mtl-jax train quickstart --workdir runs/quickstart
"""

from mtl_jax.config import AuxiliaryConfig, Config, DataConfig, ModelConfig, TaskConfig, TrainConfig


def get_config() -> Config:
    syntax = TaskConfig(dataset="synthetic/syntax")
    return Config(
        method="ABC",
        tasks={name: TaskConfig(dataset=f"synthetic/{name}") for name in ("books", "kitchen", "stars")},
        auxiliary=AuxiliaryConfig(treebank=syntax, chunks=syntax, weight=1),
        data=DataConfig(max_length=32, buckets=1, long_texts="cut"),
        model=ModelConfig(vectors="none", embedding_size=24, hidden_size=16, dropout=0.1, word_dropout=0.0),
        train=TrainConfig(epochs=6, learning_rate=1e-2, perturbation=0),
    )
