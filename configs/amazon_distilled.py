"""The BiLSTM of `amazon`, taught by `amazon_e5` on the training reviews and 12,000 unlabelled ones.

mtl-jax train amazon_e5 --workdir runs/amazon_e5
mtl-jax train amazon_distilled --workdir runs/amazon_distilled
"""

from mtl_jax.config import Config, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, amazon_tasks


def get_config() -> Config:
    return Config(
        tasks={
            name: task.model_copy(update={"unlabelled": task.dataset})
            for name, task in amazon_tasks().items()
        },
        teacher="runs/amazon_e5",
        model=ModelConfig(vectors=f"hub:{MINILM}"),
        train=TrainConfig(epochs=5),
    )
