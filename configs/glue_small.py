"""Li et al.'s six GLUE tasks at a size that suits a laptop.

Mean test score with one seed: 0.572 for `single` and 0.583 for A. At `train.learning_rate=0.0015` it is 0.567
for C and 0.590 for ABC. They take 9, 17, 7 and 57 minutes on one core of a server.

mtl-jax compare glue_small --set train.packing=false --methods A --seeds 1 --workdir runs/glue_small
"""

from mtl_jax.config import AdversarialConfig, AuxiliaryConfig, Config, DataConfig, TrainConfig
from mtl_jax.configs._shared import HIERARCHY_VARIANTS, LI_GLUE_TASKS, SMALL_MODEL, glue_tasks


def get_config() -> Config:
    return Config(
        method="ABC",
        tasks=glue_tasks(*LI_GLUE_TASKS),
        data=DataConfig(max_length=48, buckets=3, long_texts="cut", split_version=1),
        model=SMALL_MODEL,
        train=TrainConfig(
            epochs=4, patience=None, learning_rate=5e-3, perturbation=0, log_every=250, scale_losses=False
        ),
        auxiliary=AuxiliaryConfig(ratio=0.1, weight=0.1),
        adversarial=AdversarialConfig(form="reversal"),
        variants=HIERARCHY_VARIANTS,
    )
