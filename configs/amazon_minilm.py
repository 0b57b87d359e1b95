"""Six Amazon review domains, with a head for each on one fine-tuned all-MiniLM-L6-v2.

Mean test accuracy 0.916 with one seed and train.packing=false, in 25 minutes on two cores of a Xeon.
Eighty steps and their scoring peak at 4.9 GB.

mtl-jax train amazon_minilm --workdir runs/amazon_minilm
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, amazon_tasks


def get_config() -> Config:
    return Config(
        tasks=amazon_tasks(),
        data=DataConfig(max_length=510, long_texts="cut"),  # 512 with [CLS] and [SEP].
        model=ModelConfig(pretrained=MINILM, dropout=0),
        train=TrainConfig(
            epochs=2, batch_size=16, learning_rate=3e-4, layer_decay=0.75, warmup=0.1, weight_decay=0.01
        ),
    )
