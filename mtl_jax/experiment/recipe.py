"""The settings that follow from the data: the length of training, the losses' scales, and fine-tuning."""

import collections
import logging
from typing import Any

import numpy as np

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import given_keys, with_fallbacks
from mtl_jax.config.train import RECORDING_KEYS
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import all_texts
from mtl_jax.data.hub import model_folder
from mtl_jax.data.languages import MULTILINGUAL, default_encoder
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import OfflineError
from mtl_jax.kinds import kind_of
from mtl_jax.methods import method_of
from mtl_jax.training.algorithms import meta_algorithm

logger = logging.getLogger(__name__)

_OF_LENGTH = {"train.epochs", "train.max_steps", "train.min_steps", "train.fine_tune_epochs"}
_OF_THE_MODEL = ("method", "model.", "train.", "teacher", "init_from")
_OF_SIZE = {"model.block", "model.blocks", "model.hidden_size"}
_FEW_ROWS, _FEW_LABELS = 5000, 10
_STEPS, _STEPS_TO_FINE_TUNE = 1000, 600  # That a network needs, however few the rows.
_SMALL_WIDTH = 512
_ROWS_READ = 100_000
_SHORT, _LONG = 200, 500  # In characters: the mean text, and the longest but one in twenty.
_MOST_SCALE = 10**0.5  # Or a tagger that has hardly any spans would drown all other tasks.


def with_encoder_for_language(config: Config, corpus: Corpus) -> Config:
    """Chooses the multilingual encoder for a few short texts that are not English, if the model is left open.

    Its token table alone knows too little of any one language to make up for few rows. This may fetch it.
    """
    if any(key.startswith(_OF_THE_MODEL) for key in given_keys(config) - {*RECORDING_KEYS}):
        return config
    if corpus.rows("train") > _FEW_ROWS or _mean_length(corpus) >= _SHORT:
        return config
    if default_encoder(corpus) != MULTILINGUAL:
        return config
    try:
        model_folder(MULTILINGUAL)
    except OfflineError:  # The choice of vectors says so.
        return config
    logger.info(
        f"The texts are few and not English, so {MULTILINGUAL} is fine-tuned. method=hard takes a BiLSTM."
    )
    return override(config, {"model.pretrained": MULTILINGUAL, "model.train_vectors": False})


def with_recipe(config: Config, corpus: Corpus, on_cpu: bool) -> Config:
    """Fills in the recipe's keys, where the config leaves them open.

    Settings go together. So a config that sets the length of training, the BiLSTM's size or a pretrained
    encoder's learning rate gets none of that group.
    """
    method, given = method_of(config), given_keys(config)
    defaults = method.defaults(config)
    if not (config.train.recipe and defaults["train.learning_rate"]):
        return config
    pretrained = defaults.get("model.pretrained", config.model.pretrained)
    if given.isdisjoint(_OF_LENGTH):
        length = {"train.min_steps": _STEPS_TO_FINE_TUNE if pretrained else _STEPS}
        if meta_algorithm(config) and method.learns_shared_layers:  # It learns a start, and no final model.
            length["train.fine_tune_epochs"] = 2
        config = override(config, length)
    if not pretrained and method.uses_encoder and given.isdisjoint(_OF_SIZE):
        return with_fallbacks(config, _for_short_texts(corpus) if _mean_length(corpus) < _SHORT else {})
    if config.train.learning_rate or not pretrained:
        return config
    recipe = recipe_for(
        describe_pretrained(pretrained)["width"], corpus, on_cpu, method.freezes_encoder(config)
    )
    if "train.batch_size" in given:
        del recipe["train.accumulate"]
    if "train.max_steps" in given:  # Then that decides the length.
        del recipe["train.epochs"]
    return override(with_fallbacks(config, recipe), {"train.learning_rate": recipe["train.learning_rate"]})


def _for_short_texts(corpus: Corpus) -> dict[str, Any]:
    """Returns the settings of a BiLSTM that reads sentences, where it can afford to be wider."""
    values = {"model.hidden_size": 128, "model.blocks": 1, "model.dropout": 0.4, "train.head_rate": 4}
    values["train.perturb_every"] = 2
    if corpus.rows("train") <= _FEW_ROWS:
        values["model.word_dropout"] = 0.1
    if any(task.word_level for task in corpus.tasks.values()):  # It would move each of a few words too far.
        values["train.perturbation"] = 0.0
        values["model.blocks"] += corpus.rows("train") > _FEW_ROWS
    return values


def _mean_length(corpus: Corpus) -> float:
    """Returns the mean number of characters in a training row."""
    training = corpus.split("train").values()
    # Of millions of rows, a sample says the same.
    samples = [part.take(range(0, len(part), len(part) // _ROWS_READ + 1)) for part in training]
    means = [sum(map(len, all_texts([sample]))) / len(sample) for sample in samples]
    return float(np.average(means, weights=list(map(len, training))))


def loss_scales(corpus: Corpus) -> dict[str, float]:
    """Returns each main task's factor, under which every kind pulls on the shared layers about as hard.

    A multi-label loss is a sum over labels and a tagger's a mean over words, most of them easy, so one can be
    ten times the other. Tasks that are all of one kind get 1, and no kind over ten times another's.
    """
    main = [task for task in corpus.tasks.values() if not task.auxiliary]
    by_kind = collections.defaultdict(list)
    for task in main:
        train = corpus.data[task.name].splits["train"]
        loss = kind_of(task).guessing_loss(task, train.labels or ()) + 1e-9
        if task.word_level:  # The gradients of n words partly cancel, so their mean is 1 / √n as long.
            loss /= np.sqrt(np.mean([len(words) for words in train.texts]))
        by_kind[task.kind].append(loss)
    logarithms = {kind: np.log(np.mean(losses)) for kind, losses in by_kind.items()}
    middle = np.mean(list(logarithms.values()))
    scales = {kind: np.exp(middle - logarithm) for kind, logarithm in logarithms.items()}
    return {task.name: float(np.clip(scales[task.kind], 1 / _MOST_SCALE, _MOST_SCALE)) for task in main}


def recipe_for(width: int, corpus: Corpus, on_cpu: bool, frozen: bool = False) -> dict[str, Any]:
    """Returns values by key for an encoder of that width. If it is `frozen`, only adapters or heads learn."""
    training = list(corpus.split("train").values())
    lengths = np.fromiter(map(len, all_texts(training)), int)
    rows, texts_a_row = sum(map(len, training)), 1 + any(split.seconds is not None for split in training)
    size = 32 if lengths.mean() * texts_a_row < _SHORT and rows > 2000 else 16
    # The activations of 16 long texts take 8 GB on a CPU.
    halve = np.quantile(lengths, 0.95) * texts_a_row > _LONG and on_cpu
    questions = any(task.kind == "span" for task in corpus.tasks.values())
    small = width <= _SMALL_WIDTH
    slow_heads = any(task.word_level or len(task.labels) > _FEW_LABELS for task in corpus.tasks.values())
    return {
        "train.head_rate": 10.0 if slow_heads and not frozen else 1.0,
        "train.learning_rate": 2e-3 if frozen else 2e-4 if small else 5e-5,
        "train.layer_decay": 0.85 if small else 0.9,
        "train.warmup": 0.1,
        "train.weight_decay": 0.01,
        "train.epochs": 2,
        "train.batch_size": size // (1 + halve),
        "train.accumulate": 1 + int(halve),
        "data.max_length": 382 if questions else 254,  # 384 or 256 with the special tokens.
        "data.buckets": 5,  # A transformer's step is slow to compile.
    }
