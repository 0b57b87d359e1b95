"""The features by which a linear model judges labelled rows."""

import logging
from typing import Any

from mtl_jax.config import Config
from mtl_jax.config.overrides import given_keys
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import OfflineError
from mtl_jax.experiment.linear_fitters import frozen_encoder, standardise
from mtl_jax.experiment.resolve import on_the_same_data, resolve
from mtl_jax.linear import vectors
from mtl_jax.linear.fitting import Part
from mtl_jax.linear.tfidf import term_parts
from mtl_jax.system.devices import Devices

logger = logging.getLogger(__name__)


def featured_rows(config: Config, corpus: Corpus) -> dict[str, Part]:
    """Returns each task's `train` split with a sentence encoder's features, or for words TF-IDF's.

    The config's `method` may ask for `frozen` or `tfidf` throughout.
    """
    method = config.method if "method" in given_keys(config) else None
    encoded = [name for name, task in corpus.tasks.items() if method == "frozen" or not task.word_level]
    parts: dict[str, Part] = {}
    if encoded and method != "tfidf":
        try:
            parts = _encoded(config, corpus.only(encoded))
        except OfflineError as error:
            if method == "frozen":
                raise
            logger.warning(f"The rows are judged by TF-IDF, which finds fewer mistakes. {error}")
    return {
        name: parts.get(name) or term_parts(task, [corpus.data[name].splits["train"]])[0]
        for name, task in corpus.tasks.items()
    }


def _encoded(config: Config, corpus: Corpus) -> dict[str, Part]:
    devices = Devices.local()
    frozen = on_the_same_data(config, {"method": "frozen", "model.pretrained": config.model.pretrained})
    resolved = resolve(frozen, on_cpu=devices.on_cpu, corpus=corpus)
    tasks, examples = resolved.corpus.tasks, corpus.split("train")
    spec, params = frozen_encoder(resolved.config, tasks)
    rows = {
        name: spec.preprocessor.read(tasks[name], each.texts, each.seconds) for name, each in examples.items()
    }
    model: Any = spec.stages[0].model
    features = vectors.encode(model, params, rows, spec.preprocessor.limit or 0, devices)
    for name, inputs in features.items():
        standardise({(name, "train"): inputs}, inputs)
    return {name: Part(tasks[name], examples[name], features[name]) for name in tasks}
