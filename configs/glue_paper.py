"""Li et al.'s six GLUE tasks at the paper's sizes: their Tables 3, 5 and 7. For an accelerator.

mtl-jax train glue_paper --workdir runs/glue_paper
"""

from mtl_jax.config import AdversarialConfig, AuxiliaryConfig, Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import HIERARCHY_VARIANTS, LI_GLUE_TASKS, glue_tasks


def get_config() -> Config:
    return Config(
        method="ABC",
        tasks=glue_tasks(*LI_GLUE_TASKS),
        data=DataConfig(max_length=96, buckets=3, long_texts="cut", split_version=1),
        model=ModelConfig(
            vectors="glove.6B.300d",
            hidden_size=300,
            dropout=0.5,
            word_dropout=0,
            embedding_std=1,
            word_shapes=False,
        ),
        # The paper gives no optimiser settings.
        train=TrainConfig(
            schedule="all",
            epochs=10,
            eval_every=1000,
            patience=8,
            learning_rate=5e-4,
            perturbation=0,
            scale_losses=False,
        ),
        auxiliary=AuxiliaryConfig(weight=1, ratio=1),
        adversarial=AdversarialConfig(form="printed"),
        variants=HIERARCHY_VARIANTS,
    )
