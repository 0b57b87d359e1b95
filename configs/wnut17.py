"""WNUT-17's rare entities, with a CRF on a fine-tuned DistilRoBERTa.

mtl-jax train wnut17 --workdir runs/wnut17
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TaskConfig, TrainConfig


def get_config() -> Config:
    return Config(
        # Nineteen training words in twenty are `O`, which teaches a tagger to miss the names it has not seen.
        tasks={"entities": TaskConfig(dataset="wnut17", head="crf", class_weights={"O": 0.3})},
        data=DataConfig(max_length=64, buckets=6, long_texts="cut"),
        model=ModelConfig(pretrained="distilbert/distilroberta-base", train_vectors=False),
        train=TrainConfig(
            epochs=2, batch_size=16, learning_rate=1.5e-4, layer_decay=0.85, warmup=0.1, weight_decay=0.01
        ),
    )
