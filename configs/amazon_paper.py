"""Li et al.'s six Amazon domains at the paper's sizes: their Tables 2, 4 and 6. For an accelerator.

mtl-jax train amazon_paper --workdir runs/amazon_paper
"""

from mtl_jax.config import AdversarialConfig, AuxiliaryConfig, Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import HIERARCHY_VARIANTS, amazon_tasks


def get_config() -> Config:
    return Config(
        method="ABC",
        tasks=amazon_tasks(),
        data=DataConfig(max_length=256, long_texts="cut", split_version=1),
        model=ModelConfig(
            vectors="glove.6B.300d",
            hidden_size=100,
            dropout=0.5,
            word_dropout=0,
            embedding_std=1,
            word_shapes=False,
        ),
        # The paper gives no optimiser settings.
        train=TrainConfig(
            schedule="all", epochs=30, patience=6, batch_size=16, learning_rate=1e-3, perturbation=0
        ),
        auxiliary=AuxiliaryConfig(weight=1, ratio=1),
        adversarial=AdversarialConfig(form="printed"),
        variants=HIERARCHY_VARIANTS,
    )
