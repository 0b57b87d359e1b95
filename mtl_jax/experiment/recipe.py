"""How a pretrained encoder is fine-tuned, unless the config brings a learning rate of its own."""

import math
from typing import Any

import numpy as np

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import given_keys, with_fallbacks
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import all_texts
from mtl_jax.encoders import describe_pretrained
from mtl_jax.methods import method_of

_SMALL_WIDTH = 512
_STEPS = 600  # That fine-tuning needs, however few the rows.
_SHORT, _LONG = 200, 500  # In characters: the mean text, and the longest but one in twenty.


def with_recipe(config: Config, corpus: Corpus, on_cpu: bool) -> Config:
    """Fills in the recipe's keys, if the config leaves the learning rate of a pretrained encoder open."""
    method = method_of(config)
    defaults = method.defaults(config)
    pretrained = defaults.get("model.pretrained", config.model.pretrained)
    if config.train.learning_rate or not (
        config.train.recipe and pretrained and defaults["train.learning_rate"]
    ):
        return config
    recipe = recipe_for(
        describe_pretrained(pretrained)["width"], corpus, on_cpu, method.freezes_encoder(config)
    )
    if "train.batch_size" in given_keys(config):
        del recipe["train.accumulate"]
    return override(with_fallbacks(config, recipe), {"train.learning_rate": recipe["train.learning_rate"]})


def recipe_for(width: int, corpus: Corpus, on_cpu: bool, frozen: bool = False) -> dict[str, Any]:
    """Returns values by key for an encoder of that width. If it is `frozen`, only adapters or heads learn."""
    training = list(corpus.split("train").values())
    lengths = np.fromiter(map(len, all_texts(training)), int)
    rows, texts_a_row = sum(map(len, training)), 1 + any(split.seconds is not None for split in training)
    size = 32 if lengths.mean() * texts_a_row < _SHORT and rows > 2000 else 16
    # The activations of 16 long texts take 8 GB on a CPU.
    halve = np.quantile(lengths, 0.95) * texts_a_row > _LONG and on_cpu
    small = width <= _SMALL_WIDTH
    return {
        "train.learning_rate": 2e-3 if frozen else 2e-4 if small else 5e-5,
        "train.layer_decay": 0.85 if small else 0.9,
        "train.warmup": 0.1,
        "train.weight_decay": 0.01,
        "train.epochs": min(max(math.ceil(_STEPS * size / rows), 2), 10),
        "train.batch_size": size // (1 + halve),
        "train.accumulate": 1 + int(halve),
        "data.max_length": 254,  # 256 with the special tokens.
        "data.buckets": 5,  # A transformer's step is slow to compile.
    }
