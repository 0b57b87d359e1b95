"""What the training step knows of a model. See `parts.py` for the shapes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import ModelConfig
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.tokens.rows import MARKS
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.perturbation import steepest_shift
from mtl_jax.models.heads import HEADS, Head, Outputs
from mtl_jax.models.parts import Features, Key, Params, Part, Statistics, Term, Terms, example

EMBEDDING = "embedding"  # The one entry of the parameters that is a bare table, [vocabulary, width].
TASK_LOSS = "task"
# Two entries that a training step may put beside the parameters.
PERTURBATION = "perturbation"  # How far to shift each text's vectors.
_SHIFT = "shift"  # That shift, [K, B, S, L, width].


@dataclasses.dataclass(frozen=True)
class Network:
    """A model's structure, with pure functions of its parameters.

    It holds no task's name, so equal networks share their compiled steps. In `params`, parts that are
    `own` hold the batch's K tasks only.
    """

    model: ModelConfig
    groups: tuple[Group, ...]
    embedding_size: int

    # What a family of networks supplies.

    @property
    def width(self) -> int:
        """Of the word states that the heads read."""
        raise NotImplementedError

    def body(self) -> dict[str, Part]:
        """All parts but the heads."""
        raise NotImplementedError

    def features(self, params: Params, group: Group, batch: Batch, key: Key) -> Features:
        raise NotImplementedError

    def extra_terms(self, params: Params, side: Any, group: Group, batch: Batch, features: Features) -> Terms:
        return {}

    def derive(self, params: Params) -> Params:
        """Entries that follow from `training_only` parts and read no text, so they are computed once."""
        return {}

    def layers_above(self, part: str, path: jax.tree_util.KeyPath) -> int:
        """How many pretrained layers lie above one array of a part."""
        return 0

    def init_side(self, key: jax.Array, derived: Params) -> Any:
        """State that the network's losses read and its optimiser does not train, such as an adversary."""
        return {}

    def update_side(
        self, side: Any, derived: Params, statistics: Statistics | None, step: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        """The next side state, and figures to log."""
        return side, {}

    # The same for all.

    @property
    def dropout_rate(self) -> float:
        return self.model.dropout or 0.0

    @property
    def dtype(self) -> Any:
        return jnp.dtype(self.model.dtype)

    @property
    def main_groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self.groups if not group.level)

    @property
    def main_tasks(self) -> int:
        return sum(group.size for group in self.main_groups)

    def head(self, group: Group) -> Head:
        return HEADS[group.kind](group, self.width * (1 if group.word_level else 2))

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        parts = self.body()
        for group in self.groups:
            parts |= self.head(group).parts()
        return parts

    def init(self, key: jax.Array, given: Mapping[str, Any]) -> Params:
        """`given` holds the embedding table, and any pretrained parts."""
        fresh = {
            name: part.init(jax.random.fold_in(key, number))
            for number, (name, part) in enumerate(self.parts.items())
            if name not in given
        }
        return {**fresh, **given}

    def for_inference(self, params: Params) -> Params:
        needless = {name for name, part in self.parts.items() if part.training_only}
        kept = {name: value for name, value in params.items() if name not in needless}
        return kept | _derive(self, params) if needless else kept

    def terms(self, params: Params, side: Any, group: Group, batch: Batch, key: Key) -> Terms:
        """The tasks' own losses, and every other term and figure by name. `params` include derived ones."""
        if PERTURBATION in params and not group.level:
            params = params | {_SHIFT: self._worst_shift(jax.lax.stop_gradient(params), group, batch, key)}
        loss, features = self._task_loss(params, group, batch, key)
        extra = self.extra_terms(params, side, group, batch, features)
        return {TASK_LOSS: Term(loss, 1.0), **extra, **(features.figures or {})}

    def predict(self, params: Params, group: Group, batch: Batch) -> Outputs:
        """Takes whole parameters, as `for_inference` gives them."""
        params = self.own_rows(params, group, batch.task)
        inputs = self._head_inputs(self.features(params, group, batch, None), None)
        return self.head(group).predict(params, inputs, batch)

    def own_rows(self, params: Params, group: Group, rows: jax.Array) -> Params:
        """`params` with the group's own parts cut down to these rows."""
        own = [name for name, part in self.parts.items() if part.own and group in part.readers]
        return params | {name: jax.tree.map(lambda stack: stack[rows], params[name]) for name in own}

    def _task_loss(self, params: Params, group: Group, batch: Batch, key: Key) -> tuple[jax.Array, Features]:
        features = self.features(params, group, batch, fold(key, 0))
        return self.head(group).loss(params, self._head_inputs(features, fold(key, 1)), batch), features

    def _worst_shift(self, params: Params, group: Group, batch: Batch, key: Key) -> jax.Array:
        """Miyato et al.'s adversarial training, under the step's own dropout."""

        def loss(shift: jax.Array) -> jax.Array:
            return self._task_loss(params | {_SHIFT: shift}, group, batch, key)[0].sum()

        vectors = self.look_up(params, batch)
        gradient = jax.grad(loss)(jnp.zeros_like(vectors))
        return steepest_shift(gradient, vectors, batch.mask, params[PERTURBATION])

    def _head_inputs(self, features: Features, key: Key) -> jax.Array:
        inputs = features.words[:, :, 0] if features.pooled is None else features.pooled
        return dropout(inputs, self.dropout_rate, key)

    def mark_parts(self, readers: tuple[Group, ...]) -> dict[str, Part]:
        """Vectors for the marks of `readers`: letter case, and the second text of a joined pair."""
        layer = nn.Dense(self.embedding_size, use_bias=False, kernel_init=nn.initializers.normal(0.1))
        return {"marks": Part(layer, (example(1, MARKS - 1),), readers, level=0)} if readers else {}

    def look_up(self, params: Params, batch: Batch) -> jax.Array:
        """[K, B, S, L, embedding size]"""
        vectors = jnp.asarray(params[EMBEDDING])[batch.tokens]
        return vectors + params[_SHIFT] if _SHIFT in params else vectors

    def embed(self, params: Params, group: Group, batch: Batch, key: Key) -> jax.Array:
        """The token vectors with their marks and dropout."""
        vectors = self.look_up(params, batch)
        if self.dropout_rate:
            vectors = dropout(vectors, self.model.word_dropout, fold(key, 0), shared_axes=(-1,))
        if "marks" in self.parts and group in self.parts["marks"].readers:
            vectors += self.parts["marks"].apply(params["marks"], jax.nn.one_hot(batch.marks - 1, MARKS - 1))
        return dropout(vectors, self.dropout_rate, fold(key, 1))


@functools.partial(jax.jit, static_argnums=0)
def _derive(network: Network, params: Params) -> Params:
    return network.derive(params)
