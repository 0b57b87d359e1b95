"""The BiLSTM of `amazon`, taught by `amazon_e5` on the training reviews, their pieces, and 12,000 more.

Mean test accuracy 0.910 with one seed. Training takes 12 minutes on one core of a Xeon. The teacher's
answers come first, take longer than that, and are cached.

mtl-jax train amazon_e5 --workdir runs/amazon_e5
mtl-jax train amazon_distilled --workdir runs/amazon_distilled
"""

from mtl_jax.config import Config, DataConfig, DistillationConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, amazon_tasks


def get_config() -> Config:
    tasks = amazon_tasks()
    return Config(
        tasks={name: task.model_copy(update={"unlabelled": task.dataset}) for name, task in tasks.items()},
        teacher="runs/amazon_e5",
        distillation=DistillationConfig(weight=0.9, piece_words=32),
        data=DataConfig(buckets=6, long_texts="cut"),
        model=ModelConfig(vectors=f"hub:{MINILM}"),
        # A teacher's probabilities regularise enough, and the perturbation would double the time.
        train=TrainConfig(epochs=4, perturbation=0),
    )
