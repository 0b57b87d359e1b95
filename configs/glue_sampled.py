"""Yang's Table 2 on all-MiniLM-L6-v2, with 2,000 rows of each of the four large tasks.

Mean test score on the four small tasks, with one seed: 0.621 for `single`, 0.623 for `hard` and 0.616 for
`htan-spd`. They take 28, 34 and 54 minutes on one core of a server.

mtl-jax compare glue_sampled --methods hard --seeds 1 --workdir runs/glue_sampled
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import (
    LARGE_GLUE_TASKS,
    LARGE_THEN_SMALL,
    MINILM,
    SMALL_GLUE_TASKS,
    glue_tasks,
    two_stage_variants,
)


def get_config() -> Config:
    return Config(
        method="htan-spd",
        tasks=glue_tasks(*SMALL_GLUE_TASKS) | glue_tasks(*LARGE_GLUE_TASKS, max_rows=2000),
        data=DataConfig(max_length=64, buckets=4, long_texts="cut", split_version=1),
        model=ModelConfig(pretrained=MINILM, train_vectors=False, dtype="bfloat16"),
        train=TrainConfig(
            epochs=2,
            learning_rate=2e-4,
            layer_decay=0.85,
            warmup=0.1,
            weight_decay=0.01,
            log_every=50,
            scale_losses=False,
        ),
        # With so few rows, a meta step of the usual size would leave only a dozen steps.
        variants=two_stage_variants(
            LARGE_THEN_SMALL | {"train.fine_tune_epochs": 2}, tasks_per_step=2, inner_steps=2
        ),
    )
