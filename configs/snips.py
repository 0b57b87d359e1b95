"""SNIPS's intents and slots on joint rows, with two shared BiLSTM layers and a CRF for the slots.

mtl-jax train snips --workdir runs/snips
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import MINILM


def get_config() -> Config:
    return Config(
        tasks={
            "intent": TaskConfig(dataset="snips", label="intent", weight=0.3),
            "slots": TaskConfig(dataset="snips", label="slots", head="crf"),
        },
        data=DataConfig(buckets=4, long_texts="cut"),
        model=ModelConfig(
            vectors=f"hub:{MINILM}", hidden_size=128, dropout=0.4, word_dropout=0.05, word_shapes=False
        ),
        # On texts of nine words the default perturbation moves each word too far.
        train=TrainConfig(epochs=12, patience=None, perturbation=0, scale_losses=False),
    )
