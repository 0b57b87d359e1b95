"""The shared/private framework of Li et al., section 4. See `parts.py` for the shapes."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.layers.alignment import compare
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models.extractors import Tower
from mtl_jax.models.heads import Head
from mtl_jax.models.mechanisms.base import Extracted, Mechanism, TowerInputs
from mtl_jax.models.network import Network
from mtl_jax.models.parts import Features, Key, Params, Part, Statistics, Terms, example


@dataclasses.dataclass(frozen=True)
class TowerNetwork(Network):
    shared_layers: int = 0
    mechanisms: tuple[Mechanism, ...] = ()

    @property
    def width(self) -> int:
        return 2 * self.model.hidden_size

    def body(self) -> dict[str, Part]:
        size, mask = self.model.hidden_size, example(1, 1, 1, dtype=bool)
        parts = self.mark_parts(tuple(group for group in self.groups if group.word_level))
        for level in range(1, self.shared_layers + 1):
            inputs = example(1, 1, 1, self.embedding_size + (level - 1) * self.width)
            readers = tuple(group for group in self.groups if self._depth(group) >= level)
            parts[f"shared_{level}"] = Part(
                BiLSTM(size, dtype=self.dtype), (inputs, mask), readers, level=level
            )
        for group in self.main_groups:
            tower = Tower(size, group.pair, self.dropout_rate, self.dtype)
            shared = [example(1, 1, 1, self.width)] * self.shared_layers
            parts[f"tower_{group.name}"] = Part.per_task(
                tower, (example(1, 1, 1, self.embedding_size), shared, mask), group
            )
            if group.pair:
                projection = nn.Dense(2 * self.width)
                parts[f"pair_{group.name}"] = Part.per_task(projection, (example(1, 8 * self.width),), group)
        for mechanism in self.mechanisms:
            parts |= mechanism.parts(self, parts)
        return parts

    def head(self, group: Group) -> Head:
        head = super().head(group)
        for mechanism in self.mechanisms:
            head = mechanism.head(self, head)
        return head

    def features(self, params: Params, group: Group, batch: Batch, key: Key) -> Features:
        embedded = self.embed(params, group, batch, fold(key, 0))
        shared: list[jax.Array] = []
        dropped: list[jax.Array] = []
        for level in range(1, self._depth(group) + 1):  # Layer n reads [x; s1; ...; s(n-1)].
            name, inputs = f"shared_{level}", jnp.concatenate([embedded, *dropped], axis=-1)
            shared.append(self.parts[name].apply(params[name], inputs, batch.mask))
            dropped.append(dropout(shared[-1], self.dropout_rate, fold(key, 1 + level)))
        if group.level:
            return Features(shared[-1], shared=tuple(shared))

        tower_inputs = TowerInputs(embedded, tuple(dropped), fold(key, 1))
        offers = (
            mechanism.extract(self, params, group, batch, tower_inputs) for mechanism in self.mechanisms
        )
        extracted = next(filter(None, offers), None) or self._own_tower(params, group, batch, tower_inputs)
        pooled = None if extracted.pooled is None else self._merge_sentences(params, group, extracted.pooled)
        return Features(extracted.words, pooled, tuple(shared), extracted.private, extracted.figures)

    def extra_terms(self, params: Params, side: Any, group: Group, batch: Batch, features: Features) -> Terms:
        terms: Terms = {}
        for mechanism in self.mechanisms if not group.level else ():
            terms |= mechanism.terms(self, params | side, group, batch, features)
        return terms

    def init_side(self, key: jax.Array, derived: Params) -> Any:
        return {name: state for each in self.mechanisms for name, state in each.init_side(self).items()}

    def update_side(
        self, side: Any, derived: Params, statistics: Statistics | None, step: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        if statistics is not None:
            for mechanism in self.mechanisms:
                side = side | mechanism.update_side(side, statistics)
        return side, {}

    def _depth(self, group: Group) -> int:
        return group.level or self.shared_layers

    def _own_tower(self, params: Params, group: Group, batch: Batch, inputs: TowerInputs) -> Extracted:
        name = f"tower_{group.name}"
        keys = None if inputs.key is None else jax.random.split(inputs.key, len(batch.task))
        private, words = self.parts[name].apply_each(
            params[name], inputs.embedded, inputs.shared, batch.mask, keys
        )
        return Extracted(private, words, None if group.word_level else mean_max_pool(words, batch.mask))

    def _merge_sentences(self, params: Params, group: Group, pooled: jax.Array) -> jax.Array:
        """[K, B, S, 2W] gives [K, B, 2W]."""
        if not group.pair:
            return pooled[:, :, 0]
        name = f"pair_{group.name}"
        return jnp.tanh(self.parts[name].apply_each(params[name], compare(pooled)))
