"""The four small tasks of Yang's Table 2, on all-MiniLM-L6-v2.

Mean test score with one seed: 0.614 for `single` and 0.642 for `hard`. They take 32 and 37 minutes on one
core of a server.

mtl-jax compare glue_minilm --set train.packing=false --methods hard --seeds 1 --workdir runs/glue_minilm
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, SMALL_GLUE_TASKS, glue_tasks, two_stage_variants


def get_config() -> Config:
    return Config(
        method="htan-spd",
        tasks=glue_tasks(*SMALL_GLUE_TASKS),
        data=DataConfig(max_length=64, buckets=4, long_texts="cut", split_version=1),
        model=ModelConfig(pretrained=MINILM),
        train=TrainConfig(
            epochs=3, learning_rate=1e-4, warmup=0.1, weight_decay=0.01, log_every=50, scale_losses=False
        ),
        # All four tasks are in both stages. They are small, so a meta step has fewer batches than on `glue`.
        variants=two_stage_variants({"train.fine_tune_epochs": 3}, tasks_per_step=4, inner_steps=2),
    )
