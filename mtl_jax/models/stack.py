"""Hard sharing, and HTAN (Yang, sections 3 and 4): shared blocks, each followed by a task's activation."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import HtanConfig
from mtl_jax.config.method import Method
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.tokens.rows import SECOND_TEXT
from mtl_jax.layers.activation import adaptive_activation, at_positions
from mtl_jax.layers.dropout import fold
from mtl_jax.layers.generators import ActivationGenerator, ConstantActivations
from mtl_jax.layers.metric import gaussian_metric, mean_distance, task_distances
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.layers.transformer import Encoder, EncoderShape
from mtl_jax.models.blocks import Blocks, block_width
from mtl_jax.models.network import EMBEDDING, Network
from mtl_jax.models.parts import Features, Key, Params, Part, Statistics, Term, Terms, example
from mtl_jax.models.regulariser import LearnedMetric

ENCODER = "encoder"


@dataclasses.dataclass(frozen=True)
class StackNetwork(Network):
    """Derives `alpha` [blocks, positions, T, M] and `beta` [blocks, positions, M], unless sharing is hard."""

    method: Method
    htan: HtanConfig
    positions: int  # Rows in the tables of α and β.
    pretrained: EncoderShape | None = None
    activation_rate_scale: float = 1.0

    @property
    def width(self) -> int:
        return self.pretrained.width if self.pretrained else block_width(self.model)

    @property
    def adaptive(self) -> bool:
        return self.method.activation != "identity"

    def body(self) -> dict[str, Part]:
        vectors, mask = example(1, 1, self.embedding_size), example(1, 1, dtype=bool)
        if self.pretrained:
            encoder = Encoder(self.pretrained, self.dropout_rate, self.model.remat, self.dtype)
            parts = {ENCODER: Part(encoder, (vectors, example(1, 1, dtype=jnp.int32), mask), self.groups)}
        else:
            parts = self.mark_parts(tuple(group for group in self.groups if group.pair or group.word_level))
            if pairs := tuple(group for group in self.groups if group.pair):
                layer = nn.Dense(self.embedding_size, use_bias=False, kernel_init=nn.initializers.normal(0.3))
                parts["in_both"] = Part(layer, (example(1, 1),), pairs)
            parts[ENCODER] = Part(Blocks(self.model), (vectors, mask), self.groups)
        if self.adaptive:
            blocks = self.pretrained.layers if self.pretrained else self.model.blocks
            sizes = (blocks, self.main_tasks, self.positions, self.htan.basis)
            generated = self.method.activation == "generated"
            parts["activations"] = Part(
                ActivationGenerator(*sizes, self.htan.generator_size)
                if generated
                else ConstantActivations(*sizes),
                (),
                self.groups,
                learning_rate_scale=self.activation_rate_scale,
                training_only=True,
            )
        return parts

    def derive(self, params: Params) -> Params:
        if not self.adaptive:
            return {}
        alpha, beta = self.parts["activations"].apply(params["activations"])
        return {"alpha": alpha, "beta": beta}

    def layers_above(self, part: str, path: jax.tree_util.KeyPath) -> int:
        if not self.pretrained or part not in (EMBEDDING, ENCODER):
            return 0
        from_the_top = [f"layer_{index}" for index in reversed(range(self.pretrained.layers))] + ["input"]
        return from_the_top.index("input" if part == EMBEDDING else path[0].key)

    def features(self, params: Params, group: Group, batch: Batch, key: Key) -> Features:
        tasks, rows, _, length = batch.tokens.shape
        mask = batch.mask.reshape(-1, length)
        inputs: tuple[jax.Array, ...]
        if self.pretrained:
            segments = (batch.marks == SECOND_TEXT).astype(jnp.int32).reshape(mask.shape)
            inputs = (self.look_up(params, batch).reshape(*mask.shape, -1), segments)
        else:
            vectors = self.embed(params, group, batch, fold(key, 0))
            if group.pair:
                vectors += self.parts["in_both"].apply(params["in_both"], self._in_both(batch)[..., None])
            inputs = (vectors.reshape(*mask.shape, self.embedding_size),)

        def activate(hidden: jax.Array, tables: tuple[jax.Array, jax.Array]) -> jax.Array:
            alpha, beta = (at_positions(table, length) for table in tables)
            own = alpha.swapaxes(0, 1)[group.first + batch.task]
            return adaptive_activation(hidden.reshape(tasks, rows, length, -1), own, beta).reshape(
                hidden.shape
            )

        activation = (activate, (params["alpha"], params["beta"])) if self.adaptive else ()
        hidden = self.parts[ENCODER].apply(params[ENCODER], *inputs, mask, fold(key, 1), *activation)
        words = hidden.reshape(*batch.mask.shape, self.width)
        return Features(words, None if group.word_level else mean_max_pool(words, batch.mask)[:, :, 0])

    def extra_terms(self, params: Params, side: Any, group: Group, batch: Batch, features: Features) -> Terms:
        if self.method.metric == "none":
            return {}
        # Eq. 7 adds λ·D once to the T tasks' losses, so each task carries its share, under any schedule.
        distance = mean_distance(params["alpha"], self._metric(params, side))
        return {"distance": Term(distance * batch.share.sum(1), self.htan.weight / self.main_tasks)}

    def distances(self, derived: Params, side: Any) -> jax.Array:
        """[blocks, positions, T, T]. `htan`, which has no metric of its own, gets the Gaussian one."""
        return task_distances(derived["alpha"], self._metric(derived, side))

    def init_side(self, key: jax.Array, derived: Params) -> Any:
        if self.method.metric != "learned":
            return {}
        return self._adversary.init(key, derived["alpha"], derived["beta"])

    def update_side(
        self, side: Any, derived: Params, statistics: Statistics | None, step: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        if self.method.metric != "learned":
            return side, {}
        side = self._adversary.update(side, derived["alpha"], derived["beta"], step)
        return side, {"spd_objective": side["objective"]}

    def _in_both(self, batch: Batch) -> jax.Array:
        """[K, B, 1, L]: whether a pair's other text has the token too."""
        tokens, second = jnp.asarray(batch.tokens), jnp.asarray(batch.marks) == SECOND_TEXT
        same = (tokens[..., None] == tokens[..., None, :]) & (second[..., None] != second[..., None, :])
        found = (same & batch.mask[..., None, :]).any(-1)
        return (found & second if self.model.causal else found).astype(jnp.float32)

    @property
    def _adversary(self) -> LearnedMetric:
        return LearnedMetric(self.htan.spd_layers, self.htan.spd_learning_rate, self.htan.spd_every)

    def _metric(self, derived: Params, side: Any) -> jax.Array:
        return side["metric"] if self.method.metric == "learned" else gaussian_metric(derived["beta"])
