"""Li et al.'s Table 2 at their sizes, with so few epochs that a CPU can finish it.

Mean test accuracy with one seed: 0.884 for A, 0.880 for ABC, 0.888 for ABCDE, and at
`train.learning_rate=0.01`, 0.850 for `single`. They take 16, 51, 53 and 4 minutes on one core of an AMD EPYC,
and the whole table under three hours.

mtl-jax compare amazon_table2 --methods A,B,C,D,E,ABC,ABCDE --seeds 1 --workdir runs/amazon_table2
"""

from mtl_jax.config import AdversarialConfig, AuxiliaryConfig, Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import HIERARCHY_VARIANTS, MINILM, amazon_tasks


def get_config() -> Config:
    return Config(
        method="ABC",
        tasks=amazon_tasks(),
        data=DataConfig(max_length=256, buckets=4, long_texts="cut", split_version=1),
        # The table's first 300 principal components stand in for 300-d GloVe.
        model=ModelConfig(
            vectors=f"hub:{MINILM}",
            embedding_size=300,
            hidden_size=100,
            dropout=0.3,
            dtype="bfloat16",
            word_shapes=False,
        ),
        train=TrainConfig(epochs=3, patience=None, learning_rate=5e-3, perturbation=0, log_every=100),
        auxiliary=AuxiliaryConfig(ratio=0.17, weight=0.1),
        adversarial=AdversarialConfig(form="reversal"),
        variants=HIERARCHY_VARIANTS,
    )
