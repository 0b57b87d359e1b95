"""Guesses at what a trial will take, in seconds. They decide what is begun; `TimeBudget` ends it."""

import dataclasses
import functools
import time
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples, all_texts
from mtl_jax.data.hub import load_tokenizer
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import describe_pretrained
from mtl_jax.linear.tfidf import takes_centroids
from mtl_jax.system.devices import Devices

_TEXTS_READ, _CHARACTERS_READ = 300, 5000
_EFFICIENCY = 0.6  # Of a transformer, beside one large matrix product.
_ITERATIONS = 200  # Of a solver, over all penalties.
_SHORTEST_PREDICTED = 16  # Tokens that a predictor pads to.


@dataclasses.dataclass(frozen=True)
class Network:
    """A network's size, as far as its running time depends on it. `operations` are those of one token."""

    operations: float
    layers: int
    tokenizer: Tokenizer | None = None  # Without one, a token is four characters.

    @classmethod
    @functools.cache
    def pretrained(cls, source: str) -> "Network":
        """Returns the size of a pretrained encoder. Downloads its config and tokenizer, but no weights."""
        sizes = describe_pretrained(source)
        weights = sizes["layers"] * sizes["width"] * (4 * sizes["width"] + 2 * sizes["inner_size"])
        return cls(2.1 * weights, sizes["layers"], Tokenizer(load_tokenizer(source)))

    def lengths(self, texts: list[str], most: float) -> np.ndarray:
        """Returns the lengths in tokens of a sample of the texts, if `most` tokens of each are read."""
        sample = texts[:: len(texts) // _TEXTS_READ + 1]
        characters = np.array([len(text) for text in sample])
        counts = characters / 4
        if self.tokenizer:
            counts = self.tokenizer.encode([text[:_CHARACTERS_READ] for text in sample])[1]
            counts = counts * np.maximum(characters / _CHARACTERS_READ, 1)
        return np.minimum(counts, most) + 2

    def tokens(self, splits: Iterable[Examples], most: float, padded: bool = False) -> float:
        """Returns about how many tokens the splits hold, if `most` of each text are read."""
        total = 0.0
        for examples in splits:
            lengths = self.lengths(list(all_texts([examples])), most) * (1 + (examples.seconds is not None))
            total += len(examples) * np.maximum(lengths, _SHORTEST_PREDICTED * padded).mean()
        return total


BILSTM = Network(1.5e6, 2)  # Its products are few, but small and so slow.


class Costs:
    """Estimates in seconds of the parts of a trial, on these devices."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices

    @functools.cached_property
    def speed(self) -> float:
        """The operations a second that a network reaches, from the time of one matrix product."""
        rows = 1024 if self._devices.on_cpu else 65536
        product = self._devices.spread(lambda weights, _, inputs: (inputs @ weights).max())
        arguments: Any = (
            self._devices.replicate(np.ones((384, 1536), np.float32)),
            (),
            self._devices.split(np.ones((len(self._devices), rows, 384), np.float32)),
        )
        seconds = []
        for _ in range(12):
            began = time.perf_counter()
            jax.block_until_ready(product(*arguments))
            seconds.append(time.perf_counter() - began)
        return _EFFICIENCY * 2 * len(self._devices) * rows * 384 * 1536 / float(np.median(seconds))

    def reading(self, network: Network, tokens: float) -> float:
        """Returns the seconds of a forward pass over so many tokens."""
        return tokens * network.operations / self.speed

    def encoding(self, network: Network, corpus: Corpus, most: float) -> float:
        """Returns the seconds that a frozen encoder takes to read each distinct text once."""
        splits = (examples for data in corpus.data.values() for examples in data.splits.values())
        texts = list(dict.fromkeys(all_texts(splits)))
        tokens = 1.2 * len(texts) * network.lengths(texts, most).mean()
        return 2 * network.layers + self.reading(network, tokens)

    def solving(self, corpus: Corpus, folds: int, dense: int = 0) -> float:
        """Returns the seconds to fit a linear model, on so many `dense` features or else on TF-IDF."""
        total = 0.0
        for name, task in corpus.tasks.items():
            train = corpus.data[name].splits["train"]
            rows = sum(map(len, train.texts)) if task.word_level else len(train)
            terms = 8 * rows if task.word_level else sum(map(len, all_texts([train]))) / 2.5
            classes = len(task.labels) if len(task.labels) > 2 else 1
            if takes_centroids(task):
                total += 2e-7 * rows * classes
            elif dense:
                row_seconds = 1.5e-8 * classes + 1e-10 * dense * (1 + 3 * task.pair) * (classes + 8)
                total += _ITERATIONS * rows * row_seconds
            else:
                weights = min(terms / 4, 2e5, 4e6 / classes) * classes
                total += _ITERATIONS * (classes * (1.5e-8 * rows + 1e-9 * terms) + 5e-8 * weights)
        return 2 + total * max(folds, 1)

    def scoring_overhead(self, network: Network, corpus: Corpus, most: int) -> float:
        """Returns the seconds to compile a predictor's shapes, and to save and load the model."""
        held_out = list(all_texts(corpus.split("test").values()))
        doublings = np.log2(max(network.lengths(held_out, most).max() / _SHORTEST_PREDICTED, 1))
        shapes = 1 + (3 if network.tokenizer else 1) * doublings
        return 4 + shapes * (0.5 + 0.15 * network.layers)
