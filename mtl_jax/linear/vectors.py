"""Computes a frozen encoder's vectors for all tasks and splits. Each distinct text is encoded once."""

import functools
import logging
import time
import zlib
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar, cast

import jax
import numpy as np
from tqdm import tqdm

from mtl_jax.data.tokens.rows import Rows
from mtl_jax.models.base import Params
from mtl_jax.models.frozen import FrozenEncoder, pair_features
from mtl_jax.system.cache import cached_arrays
from mtl_jax.system.collectives import all_gather
from mtl_jax.system.deadline import current_deadline
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heap import HEAP

logger = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)
# Each padded length is compiled once. Short texts are the usual ones, and there padding costs most.
_LENGTHS = np.array([12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, *(1024 * 2**n for n in range(8))])
_CHUNK = 4096  # Texts. Each chunk's vectors are cached, so an interruption loses little.


def encode(
    model: FrozenEncoder, params: Params, rows: Mapping[Key, Rows], limit: int, devices: Devices
) -> dict[Key, np.ndarray]:
    """Returns the features [N, F] of each entry of `rows`.

    A word's are the state of its first token, and a long text's vector is the mean of its windows'.
    """
    numbers: dict[bytes, int] = {}
    texts_of = {
        key: np.array([numbers.setdefault(text.tobytes(), len(numbers)) for text in sentences(split)])
        for key, split in rows.items()
    }
    texts = [np.frombuffer(text, np.int32) for text in numbers]
    tagged = np.zeros(len(texts), bool)
    for key, split in rows.items():
        tagged[texts_of[key]] |= split.starts is not None
    encoder = _Encoder(model, params, limit, devices, sum(map(len, texts)), len(texts))
    vectors, states = np.zeros((len(texts), model.vector_size), np.float32), dict[int, np.ndarray]()
    order = np.argsort([-len(text) for text in texts], kind="stable")
    logger.info(f"Encoding {len(texts):,} texts.")
    with tqdm(total=sum(map(len, texts)), unit=" tokens", leave=False, disable=None) as bar:
        for chunk in np.split(order, range(_CHUNK, len(order), _CHUNK)):
            chunk_texts = [texts[number] for number in chunk]
            if tagged[chunk].any():  # States are too large to cache.
                vectors[chunk], by_text = encoder(chunk_texts, bar, True)
                states |= {number: by_text[at] for at, number in enumerate(chunk) if tagged[number]}
            else:
                vectors[chunk] = encoder.cached(chunk_texts, bar)

    def features(task_rows: Rows, chosen: np.ndarray) -> np.ndarray:
        if task_rows.starts is not None:
            return np.concatenate([states[number] for number in chosen])[task_rows.starts]
        counts, by_window = task_rows.window_counts, vectors[chosen.reshape(task_rows.lengths.shape)]
        pooled, long = np.add.reduceat(by_window, task_rows.first_windows), counts > 1  # [N, texts, W]
        pooled[long] = model.normalised(pooled[long] / counts[long, None, None])
        return pair_features(pooled[:, 0], pooled[:, 1]) if pooled.shape[1] == 2 else pooled[:, 0]

    return {key: features(split, texts_of[key]) for key, split in rows.items()}


class _Encoder:
    """Runs the frozen encoder on texts of token ids, in batches of a few fixed shapes."""

    def __init__(
        self, model: FrozenEncoder, params: Params, limit: int, devices: Devices, tokens: int, texts: int
    ) -> None:
        """It is to read so many `tokens` of so many `texts`, and gives up if that would pass the deadline."""
        self._model, self._params, self._limit, self._devices = model, params, limit, devices
        self._tokens_left, self._text_tokens, self._deadline = tokens, tokens / texts, current_deadline()
        self._lengths: set[int] = set()  # Those that are compiled.
        self._timed = [0, 0.0]  # The tokens and the seconds of the batches that needed no compiling.

    def __call__(
        self, texts: list[np.ndarray], bar: tqdm, states: bool
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns the vectors [N, W] of texts sorted longest first, and with `states` each one's [L, W]."""
        devices, vectors, words, start = self._devices, [], [], 0
        while start < len(texts):
            length = min(int(_LENGTHS[np.searchsorted(_LENGTHS, len(texts[start]))]), self._limit)
            size = max(1, (768 if devices.on_cpu else 8192) // length) * len(devices)
            batch, tokens = texts[start : start + size], np.zeros((size, length), np.int32)
            mask = np.arange(length) < np.pad([len(text) for text in batch], (0, size - len(batch)))[:, None]
            tokens[mask] = np.concatenate(batch)
            HEAP.between_steps()
            began = time.monotonic()
            inputs = devices.split(tuple(array.reshape(len(devices), -1, length) for array in (tokens, mask)))
            pooled, *rest = to_host(_compiled(self._model, devices, states)(self._placed, (), inputs))
            vectors.append(pooled[: len(batch)])
            words += [row[: len(text)] for array in rest for row, text in zip(array, batch, strict=False)]
            start += size
            bar.update(int(mask.sum()))
            self._time(length, int(mask.sum()), time.monotonic() - began)
        return np.concatenate(vectors), words

    def cached(self, texts: list[np.ndarray], bar: tqdm) -> np.ndarray:
        key = ["timed vectors", self._identity, *(text.tobytes().hex() for text in texts)]
        deadline = self._deadline

        def compute() -> dict[str, np.ndarray]:
            vectors = self(texts, bar, False)[0]
            return {
                "vectors": vectors,
                "seconds": np.array([deadline.text_seconds, deadline.compile_seconds]),
            }

        arrays = cached_arrays(key, compute)
        if not deadline.text_seconds:
            deadline.text_seconds, deadline.compile_seconds = arrays["seconds"].tolist()
        return arrays["vectors"]

    def _time(self, length: int, tokens: int, seconds: float) -> None:
        """Notes a batch's time, and holds the work that is left against the deadline."""
        self._tokens_left -= tokens
        if length in self._lengths:
            self._timed = [self._timed[0] + tokens, self._timed[1] + seconds]
            token_seconds = self._timed[1] / self._timed[0]
            self._deadline.text_seconds = token_seconds * self._text_tokens
            if self._tokens_left > 2 * self._timed[0]:  # What is well on its way is finished.
                self._deadline.expect(token_seconds * self._tokens_left)
        else:
            self._lengths.add(length)
            self._deadline.compile_seconds += seconds

    @functools.cached_property
    def _placed(self) -> Params:
        return self._devices.replicate(self._params)

    @functools.cached_property
    def _identity(self) -> str:
        sums = [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(self._params)]
        model = self._model
        return f"{model.pooling} {model.normalise} {model.lower_layer} {model.dense} {model.encoder!r} {sums}"


@functools.lru_cache(maxsize=4)
def _compiled(model: FrozenEncoder, devices: Devices, states: bool) -> Any:
    def read(params: Params, _: tuple, inputs: tuple[jax.Array, jax.Array]) -> Any:
        words, pooled = cast(Any, model.apply({"params": params}, *inputs, method="vectors"))
        return [jax.lax.collapse(rows, 0, 2) for rows in all_gather((pooled, words) if states else (pooled,))]

    return devices.spread(read)


def sentences(rows: Rows) -> list[np.ndarray]:
    """Returns the token ids of each sequence of each window."""
    return np.split(rows.tokens.astype(np.int32, copy=False), rows.offsets.ravel()[1:])
