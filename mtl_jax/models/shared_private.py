"""The shared/private framework of Li et al., section 4. See `base.py` for the shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.layers.alignment import align, compare
from mtl_jax.layers.dropout import dropout
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models.base import Activations, MultiTaskModel
from mtl_jax.models.gate import gated_sum, openness, select_task
from mtl_jax.models.label_embedding import embedded_head, require_two_tasks
from mtl_jax.system.kernels import product_type
from mtl_jax.tasks import Task

_LAYERS_NEEDED = {"A": 3, "B": 0, "C": 0, "D": 1, "E": 1}


class Tower(nn.Module):
    """The BiLSTMs that belong to one task: its private extractor and its task extractor."""

    hidden_size: int
    pair: bool
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, embedded: jax.Array, shared: Sequence[jax.Array], mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the private states p and the task's states p̂, from the vectors x and shared states s.

        All are [B, L, ...], or [B, 2, L, ...] for a pair.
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

    Attributes:
        mechanisms: Letters from ABCDE.
        hidden_size: The units of one LSTM direction.
        shared_layers: Their number. By default as many as the mechanisms need, or 3 without any.
        label_offsets: Whether C tells its softmax which task it serves. The paper's form does not.
        dtype: The type of the matrix products.

    >>> model = SharedPrivate(tasks={"books": 2, "topics": 5}, vocabulary_size=1000, mechanisms="BC")
    >>> tokens, mask = jnp.ones((4, 9), int), jnp.ones((4, 9), bool)
    >>> variables = model.init(jax.random.key(0), tokens, mask)
    >>> model.apply(variables, tokens, mask, task="books").shape
    (4, 2)
    """

    mechanisms: str = ""
    hidden_size: int = 64
    shared_layers: int | None = None
    label_offsets: bool = True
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
        if "C" in self.mechanisms:
            require_two_tasks(self)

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
        extract = self.gated_towers if "B" in self.mechanisms else self.task_tower
        activations = extract(embedded, tuple(dropped), batch, task, train)
        if task.pair:
            project = self.own(task, "pair", nn.Dense(2 * self.width, parent=None))
            activations["pooled"] = jnp.tanh(project(compare(activations["pooled"])))
        return activations | {"shared": tuple(shared)}

    def shared_stack(
        self, embedded: jax.Array, batch: Batch, depth: int, train: bool
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """Runs `depth` shared layers, and returns each one's states s before and after dropout."""
        shared: list[jax.Array] = []
        dropped: list[jax.Array] = []
        for level in range(1, depth + 1):  # Layer n reads [x; s1; ...; s(n-1)].
            layer = BiLSTM(self.hidden_size, dtype=product_type(self.dtype), name=f"shared_{level}")
            shared.append(layer(jnp.concatenate([embedded, *dropped], axis=-1), batch.mask))
            dropped.append(self.drop(shared[-1], train))
        return shared, dropped

    def task_tower(
        self, embedded: jax.Array, shared: Sequence[jax.Array], batch: Batch, task: Task, train: bool
    ) -> Activations:
        """Runs the task's tower, and returns the activations `private`, `words` and `pooled`."""
        private, words = self.own(task, "tower", self.tower(task.pair, train))(embedded, shared, batch.mask)
        return {"private": private, "words": words, "pooled": mean_max_pool(words, batch.mask)}

    def gated_towers(
        self, embedded: jax.Array, shared: Sequence[jax.Array], batch: Batch, task: Task, train: bool
    ) -> Activations:
        """Runs the input through all T towers, and gates the other tasks' states in (B, Eq. 14 to 17)."""
        tasks = self.main_tasks

        def run_towers() -> list[tuple[jax.Array, jax.Array]]:
            return [
                self.for_each(list(alike), "tower", self.tower(pair, train), embedded, shared, batch.mask)
                for (_, pair), alike in itertools.groupby(tasks, lambda task: (task.kind, task.pair))
            ]

        towers = self.once(batch, "towers", run_towers)
        private, states = (jnp.concatenate(column) for column in zip(*towers, strict=True))  # [T, B, L, W]

        def gates(name: str, values: jax.Array) -> jax.Array:
            layer = nn.Dense(values.shape[-1], dtype=product_type(self.dtype), parent=None)
            return jax.nn.sigmoid(self.for_each(tasks, name, layer, values, in_axes=0).astype(values.dtype))

        word_gates = self.once(batch, "word_gate", lambda: gates("word_gate", states))
        words = select_task(states, batch.task) + gated_sum(word_gates, states, batch.task)
        pooled = mean_max_pool(words, batch.mask)
        if not task.word_level:
            vectors = mean_max_pool(states, batch.mask[None])
            pooled += gated_sum(gates("pooled_gate", vectors), vectors, batch.task)
        metrics = {"gate": openness(word_gates, batch)}
        private = select_task(private, batch.task)
        return {"private": private, "words": words, "pooled": pooled, "metrics": metrics}

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        """Applies C's label embedding to a sentence-level main task, and otherwise the task's head."""
        if "C" not in self.mechanisms:
            return super().head(features, batch, task)
        towers = len(self.main_tasks) if self.label_offsets and "B" in self.mechanisms else None
        return embedded_head(self, features, batch, task, self.label_offsets, towers)

    @nn.nowrap
    def tower(self, pair: bool, train: bool) -> Tower:
        dropout_rate = self.dropout if train else 0.0
        return Tower(self.hidden_size, pair, dropout_rate, product_type(self.dtype), parent=None)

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
    """Returns the least number of shared layers on which these mechanisms work."""
    return max((_LAYERS_NEEDED[letter] for letter in letters), default=0)
