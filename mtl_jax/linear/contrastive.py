"""Fine-tunes a sentence encoder so that texts with the same labels lie together, on all tasks at once.

The loss is the supervised contrastive one (Khosla et al. 2020). Each text is held against the latest vectors
of all N training rows of its task, as in a memory bank (Wu et al. 2018), and not only against its batch. So
one pass over a text teaches as much as many of SetFit's pairs would.
"""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse
from tqdm import tqdm

from mtl_jax.errors import ModelError
from mtl_jax.layers.packing import at_most
from mtl_jax.layers.pooling import EXCLUDED
from mtl_jax.models.base import Params
from mtl_jax.models.frozen import FrozenEncoder, unit_length
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.system.collectives import all_gather, all_sum
from mtl_jax.system.deadline import current_deadline
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heap import HEAP

logger = logging.getLogger(__name__)

_BATCH_TEXTS, _LONGEST = 24, 128  # Of a step over all devices, and the tokens that it reads of a text.
_FROZEN_SHARE = 1 / 3  # Of the layers. The lowest are left alone.
_WARMUP = 0.1
_FEWEST_STEPS = 10  # That are worth the time of encoding everything again.


@dataclasses.dataclass(frozen=True)
class Bank:
    """The N training rows of all tasks."""

    texts: list[np.ndarray]  # Token ids.
    tasks: np.ndarray  # [N]: each row's task, as a number.
    labels: Any  # Sparse [N, all tasks' labels]: 1 where the row has the label.
    vectors: np.ndarray  # [N, W], at unit length. Training keeps them current.

    def targets(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows [B, N] that each of these is held against, and each one's share of its loss.

        A row's share grows with the overlap of the two rows' labels (Jaccard's index).
        """
        visible = self.tasks[rows, None] == self.tasks[None]
        visible[np.arange(len(rows)), rows] = False
        common, counts = (self.labels[rows] @ self.labels.T).toarray(), self.labels.sum(1)
        overlap = visible * (common / np.maximum(counts[rows, None] + counts[None] - common, 1)) ** 2
        return visible, overlap / np.maximum(overlap.sum(1, keepdims=True), 1e-9)


class _Batch(NamedTuple):
    """One device's B texts, of which the last may be blank."""

    tokens: Any  # [B, L]
    mask: Any  # [B, L]
    visible: Any  # [B, N]
    shares: Any  # [B, N], already divided by the step's number of texts.


def contrastive_loss(vectors: Any, bank: Any, visible: Any, shares: Any, temperature: Any) -> jax.Array:
    """Returns the cross-entropy between `shares` and a softmax of the cosines with the `visible` rows."""
    logits = jnp.where(visible, vectors @ bank.T / temperature, EXCLUDED)
    return -(shares * jnp.where(visible, jax.nn.log_softmax(logits), 0)).sum()


def fine_tune(
    model: FrozenEncoder, params: Params, bank: Bank, method: Any, seed: int, devices: Devices
) -> Params:
    """Returns `params` after `method.epochs` over the bank, or as much of that as the deadline allows."""
    encoder: Any = model.encoder
    top = math.ceil((1 - _FROZEN_SHARE) * encoder.depth)
    trained = {name: layer for name, layer in params[ENCODER].items() if encoder.layers_above(name) < top}
    fixed = {name: layer for name, layer in params[ENCODER].items() if name not in trained}
    batches = _Batches(bank, len(devices), seed)
    step = _compiled(model, devices, batches.tokens)
    state = devices.replicate((trained, optax.scale_by_adam().init(trained)))
    constants = devices.replicate(params | {ENCODER: fixed})
    steps = wanted = math.ceil(method.epochs * len(bank.texts) / _BATCH_TEXTS)
    deadline, compiled_at = current_deadline(), 0.0
    logger.info(f"Fine-tuning the encoder on {len(bank.texts):,} rows, in {steps:,} steps at most.")
    for number, (rows, batch) in enumerate(tqdm(batches, total=steps, leave=False, disable=None)):
        if number >= steps:
            break
        HEAP.between_steps()
        rising, falling = (number + 1) / (_WARMUP * steps), (1 - number / steps) / (1 - _WARMUP)
        rate = method.learning_rate * min(rising, falling, 1)
        inputs = devices.replicate((bank.vectors, np.float32(rate), np.float32(method.temperature)))
        state, vectors = step(state, (constants, inputs), devices.split(batch))
        bank.vectors[rows[rows >= 0]] = to_host(vectors)[rows >= 0]
        if not np.isfinite(bank.vectors).all():
            raise ModelError("The encoder's vectors are not finite. Lower options.contrastive.learning_rate.")
        compiled_at = compiled_at or time.monotonic()
        if number and deadline.end < math.inf:
            step_seconds = (time.monotonic() - compiled_at) / number
            if number == 1:
                deadline.expect(min(_FEWEST_STEPS, wanted) * step_seconds)
            encoding = deadline.text_seconds * len(bank.texts) * 1.5  # The heads need every vector again.
            steps = min(wanted, number + 1 + int((deadline.left - encoding) / step_seconds))
    return params | {ENCODER: fixed | to_host(state[0])}


class _Batches:
    """Endless passes over the bank, in batches that are filled with tokens, and so all have one shape."""

    def __init__(self, bank: Bank, devices: int, seed: int) -> None:
        self._bank, self._devices, self._random = bank, devices, np.random.default_rng(seed)
        # A long text keeps its last token, which is the encoder's closing one.
        self._texts = [
            np.r_[text[: _LONGEST - 1], text[-1]] if len(text) > _LONGEST else text for text in bank.texts
        ]
        lengths, texts = np.array(list(map(len, self._texts))), -(-_BATCH_TEXTS // devices)
        self._shape = (devices, texts + texts // 3, int(lengths.max()))
        self.tokens = max(round((texts + 0.5) * lengths.mean()), self._shape[2])  # Of one device.

    def __iter__(self) -> Iterator[tuple[np.ndarray, _Batch]]:
        """Yields the numbers of a step's rows [devices, B], with -1 for a blank, and their batch."""
        waiting: list[int] = []
        while True:
            rows, tokens = np.full(self._shape[:2], -1), np.zeros(self._shape, np.int32)
            mask = np.zeros(self._shape, bool)
            for device, place in np.ndindex(rows.shape):
                waiting = waiting or self._random.permutation(len(self._texts)).tolist()
                if mask[device].sum() + len(text := self._texts[waiting[-1]]) <= self.tokens:
                    tokens[device, place, : len(text)], mask[device, place, : len(text)] = text, True
                    rows[device, place] = waiting.pop()
            real = rows.ravel() >= 0
            visible, shares = self._bank.targets(np.maximum(rows.ravel(), 0))
            shares = (shares * real[:, None] / real.sum()).astype(np.float32)
            shape = (*rows.shape, -1)
            yield rows, _Batch(tokens, mask, visible.reshape(shape), shares.reshape(shape))


@functools.lru_cache(maxsize=2)
def _compiled(model: FrozenEncoder, devices: Devices, tokens: int) -> Any:
    """Returns the step, which gives the next state and the batch's vectors [devices, B, W]."""
    last_layer = model.clone(lower_layer=None, normalise=False)

    def step(state: tuple[Params, Any], inputs: Any, batch: _Batch) -> Any:
        (trained, moments), (fixed, (bank, rate, temperature)) = state, inputs

        def loss(trained: Params) -> tuple[jax.Array, jax.Array]:
            variables = {"params": fixed | {ENCODER: fixed[ENCODER] | trained}}
            with at_most(tokens, batch.mask):
                outputs: Any = last_layer.apply(variables, batch.tokens, batch.mask, method="vectors")
            # A blank row's vector is 0, where the length has no gradient.
            vectors = unit_length(jnp.where(batch.mask[:, :1], outputs[1], 1))
            return contrastive_loss(vectors, bank, batch.visible, batch.shares, temperature), vectors

        gradients, vectors = jax.grad(loss, has_aux=True)(trained)
        updates, moments = optax.scale_by_adam().update(all_sum(gradients), moments)
        return (optax.tree.add_scale(trained, -rate, updates), moments), all_gather(vectors)

    return devices.spread(step, donate=True)


def label_matrix(labels: Sequence[Sequence[Any]]) -> Any:
    """Returns `Bank.labels`, from the labels of each row."""
    columns: dict[Any, int] = {}
    entries = [
        (row, columns.setdefault(label, len(columns))) for row, names in enumerate(labels) for label in names
    ]
    return sparse.csr_array(
        (np.ones(len(entries)), tuple(zip(*entries, strict=True))), (len(labels), len(columns))
    )
