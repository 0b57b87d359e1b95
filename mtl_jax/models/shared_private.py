"""The shared/private framework of Li et al., section 4. See `base.py` for the shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.layers.alignment import align, compare
from mtl_jax.layers.dropout import dropout
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models.base import Activations, MultiTaskModel
from mtl_jax.models.gate import gated_sum, openness, own_row
from mtl_jax.models.label_embedding import LabelEmbedding
from mtl_jax.tasks import Task

_LAYERS_NEEDED = {"A": 3, "B": 0, "C": 0, "D": 1, "E": 1}


class Tower(nn.Module):
    """One task's private extractor and task extractor."""

    hidden_size: int
    pair: bool
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, embedded: jax.Array, shared: Sequence[jax.Array], mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """x and each s, [B, L, ...] or a pair's [B, 2, L, ...], give the private states p and the task's p̂.

        Any tower takes one text or two, since under the gate it reads the other tasks' inputs.
        """
        private = self._lstm("private")(embedded, mask)
        if self.pair:
            merged = nn.relu(nn.Dense(self.hidden_size, dtype=self.dtype, name="merge")(align(private, mask)))
            private = self._lstm("compose")(self._drop(merged), mask)
        return private, self._lstm("task")(jnp.concatenate([self._drop(private), *shared], axis=-1), mask)

    def _lstm(self, name: str) -> BiLSTM:
        return BiLSTM(self.hidden_size, dtype=self.dtype, name=name)

    def _drop(self, values: jax.Array) -> jax.Array:
        return dropout(values, self.dropout, self.make_rng("dropout") if self.dropout else None)


class SharedPrivate(MultiTaskModel):
    """Shared BiLSTM layers under a tower for each task, with Li et al.'s mechanisms by their letters.

    A supervises shared layer n with the tasks whose `level` is n. B is the gate and C the label embedding.
    D and E are loss terms on the activations `shared` and `private`: see `mtl_jax.losses`.

    >>> model = SharedPrivate(tasks={"books": 2, "topics": 5}, vocabulary_size=1000, mechanisms="BC")
    >>> tokens, mask = jnp.ones((4, 9), int), jnp.ones((4, 9), bool)
    >>> variables = model.init(jax.random.key(0), tokens, mask)
    >>> model.apply(variables, tokens, mask, task="books").shape
    (4, 2)
    """

    mechanisms: str = ""
    hidden_size: int = 64  # Of one direction.
    shared_layers: int | None = None  # By default as many as the mechanisms need, or 3 without any.
    label_offsets: bool = True  # Under C. Without them it is as printed, and slow to start.
    dtype: Any = "float32"

    joins_pairs = False
    reuses_passes = True

    def __post_init__(self) -> None:
        self.mechanisms = self.mechanisms.upper()
        if not set(self.mechanisms) <= set(_LAYERS_NEEDED):
            raise UserError(f"mechanisms takes letters from ABCDE, not {self.mechanisms!r}.")
        if self.shared_layers is None:
            self.shared_layers = layers_needed(self.mechanisms) if self.mechanisms else 3
        super().__post_init__()
        if "B" in self.mechanisms and len(self.main_tasks) < 2:
            raise UserError("Mechanism B gates the other tasks' towers. Add a second task, or leave B out.")
        if "C" in self.mechanisms and sum(map(bool, self.anchors)) < 2:
            raise UserError(
                "Mechanism C joins the labels of sentence-level tasks. Give it two or more, or leave C out."
            )

    def encode(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> Activations:
        embedded = self.once(batch, "embedded", lambda: self.add_marks(vectors, batch, task, train))
        depth = task.level or self.depth
        shared, dropped = self.once(batch, "shared", lambda: self.shared_stack(embedded, batch, depth, train))
        if task.auxiliary:  # A: its head reads the shared layer itself.
            return {
                "words": shared[-1],
                "pooled": mean_max_pool(shared[-1], batch.mask),
                "shared": tuple(shared),
            }
        extract = self.gated_towers if "B" in self.mechanisms else self.own_tower
        activations = extract(embedded, tuple(dropped), batch, task, train)
        if task.pair:
            activations["pooled"] = jnp.tanh(self.project_pair(compare(activations["pooled"]), task))
        return activations | {"shared": tuple(shared)}

    def shared_stack(
        self, embedded: jax.Array, batch: Batch, depth: int, train: bool
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """Each shared layer's states s, as they are and after dropout."""
        shared: list[jax.Array] = []
        dropped: list[jax.Array] = []
        for level in range(1, depth + 1):  # Layer n reads [x; s1; ...; s(n-1)].
            shared.append(
                self.shared_layer(level, jnp.concatenate([embedded, *dropped], axis=-1), batch.mask)
            )
            dropped.append(self.drop(shared[-1], train))
        return shared, dropped

    def shared_layer(self, level: int, inputs: jax.Array, mask: jax.Array) -> jax.Array:
        return BiLSTM(self.hidden_size, dtype=jnp.dtype(self.dtype), name=f"shared_{level}")(inputs, mask)

    def own_tower(
        self, embedded: jax.Array, shared: Sequence[jax.Array], batch: Batch, task: Task, train: bool
    ) -> Activations:
        private, words = self.own(task, "tower", self.tower(task.pair, train))(embedded, shared, batch.mask)
        return {"private": private, "words": words, "pooled": mean_max_pool(words, batch.mask)}

    def gated_towers(
        self, embedded: jax.Array, shared: Sequence[jax.Array], batch: Batch, task: Task, train: bool
    ) -> Activations:
        """B: the input runs through all T towers, and gates let the others' states in (Eq. 14 to 17)."""
        tasks = self.main_tasks

        def run_towers() -> list[tuple[jax.Array, jax.Array]]:
            return [
                self.for_each(list(alike), "tower", self.tower(pair, train), embedded, shared, batch.mask)
                for (_, pair), alike in itertools.groupby(tasks, lambda other: (other.kind, other.pair))
            ]

        towers = self.once(batch, "towers", run_towers)
        private, states = (jnp.concatenate(column) for column in zip(*towers, strict=True))  # [T, B, L, W]

        def gates(name: str, values: jax.Array) -> jax.Array:
            layer = nn.Dense(values.shape[-1], dtype=jnp.dtype(self.dtype), parent=None)
            return jax.nn.sigmoid(self.for_each(tasks, name, layer, values, in_axes=0).astype(values.dtype))

        word_gates = self.once(batch, "word_gate", lambda: gates("word_gate", states))
        words = own_row(states, batch.task) + gated_sum(word_gates, states, batch.task)
        pooled = mean_max_pool(words, batch.mask)
        if not task.word_level:
            vectors = mean_max_pool(states, batch.mask[None])
            pooled += gated_sum(gates("pooled_gate", vectors), vectors, batch.task)
        metrics = {"gate": openness(word_gates, batch)}
        private = own_row(private, batch.task)
        return {"private": private, "words": words, "pooled": pooled, "metrics": metrics}

    def project_pair(self, compared: jax.Array, task: Task) -> jax.Array:
        return self.own(task, "pair", nn.Dense(2 * self.width, parent=None))(compared)

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        if not self.in_label_embedding(task):
            return super().head(features, batch, task)
        return self.label_embedding_layer(name="label_embedding")(
            features, batch, task, self.label_offset(task)
        )

    @nn.nowrap
    def label_offset(self, task: Task) -> jax.Array | None:
        shape = (sum(map(len, self.anchors)),)
        return (
            self.own_param(task, "label_offset", nn.initializers.zeros, shape) if self.label_offsets else None
        )

    @nn.nowrap
    def tower(self, pair: bool, train: bool) -> Tower:
        return Tower(self.hidden_size, pair, self.dropout * train, jnp.dtype(self.dtype), parent=None)

    @nn.nowrap
    def in_label_embedding(self, task: Task) -> bool:
        return "C" in self.mechanisms and not task.auxiliary and bool(kind_of(task).anchors(task))

    @nn.nowrap
    def label_embedding_layer(self, **where: Any) -> LabelEmbedding:
        towers = len(self.main_tasks) if self.label_offsets and "B" in self.mechanisms else None
        return LabelEmbedding(tuple(tuple(own.values()) for own in self.anchors), towers, **where)

    @property
    def anchors(self) -> list[dict[str, float]]:
        """Each main task's labels under C. See `Kind.anchors`."""
        return [kind_of(task).anchors(task) for task in self.main_tasks]

    @property
    def depth(self) -> int:
        return self.shared_layers or 0

    @property
    def width(self) -> int:
        return 2 * self.hidden_size

    @property
    def provides(self) -> tuple[str, ...]:
        return ("private", "shared") if self.depth else ("private",)

    @property
    def levels(self) -> dict[str, int]:
        return super().levels | {f"shared_{level}": level for level in range(1, self.depth + 1)}


def layers_needed(letters: str) -> int:
    return max((_LAYERS_NEEDED.get(letter, 0) for letter in letters), default=0)
