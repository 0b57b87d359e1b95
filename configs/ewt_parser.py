"""Tags and parses the English Web Treebank on joint rows, with MiniLM.

mtl-jax train ewt_parser --workdir runs/parser
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import MINILM


def get_config() -> Config:
    return Config(
        tasks={
            "pos": TaskConfig(dataset="ud_english_ewt", label="pos", weight=0.5),
            "parse": TaskConfig(dataset="ud_english_ewt", label="parse"),
        },
        data=DataConfig(buckets=6),
        model=ModelConfig(pretrained=MINILM, train_vectors=False),
        train=TrainConfig(
            epochs=2,
            learning_rate=3e-4,
            head_rate=10,
            layer_decay=0.9,
            warmup=0.05,
            weight_decay=0.01,
            batch_size=32,
            scale_losses=False,
        ),
    )
