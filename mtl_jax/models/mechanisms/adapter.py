"""`SharedPrivate` with a user's mechanisms."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax

from mtl_jax.config import Config, ModelConfig
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import group_name
from mtl_jax.kinds import kind_of
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.losses.base import Clock, Regulariser, Statistics, Terms
from mtl_jax.models.base import HEAD, TASKS, Activations, Output, Params
from mtl_jax.models.mechanisms.base import (
    MECHANISMS,
    Extracted,
    Features,
    Mechanism,
    TowerInputs,
)
from mtl_jax.models.mechanisms.groups import (
    first_of,
    grouped,
    lift,
    with_texts,
    without_texts,
)
from mtl_jax.models.mechanisms.network import Network
from mtl_jax.models.shared_private import SharedPrivate
from mtl_jax.tasks import Task


class WithMechanisms(SharedPrivate):
    """Runs each step of `SharedPrivate` through the parts and hooks of a user's mechanisms."""

    users: tuple[Mechanism, ...] = ()
    settings: ModelConfig = ModelConfig()
    network: ClassVar[Network]  # Each instance has its own.

    @classmethod
    def build(cls, config: Config, letters: str, fields: dict[str, Any]) -> Self:
        main = [task for task in fields["tasks"].values() if not task.auxiliary]
        users = tuple(MECHANISMS[letter].build(config, main) for letter in letters)
        layers = max(fields["shared_layers"], *(mechanism.shared_layers for mechanism in users))
        return cls(**fields | {"shared_layers": layers}, users=users, settings=config.model)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Here, since the modules that hooks build inside a running one would be adopted by it.
        object.__setattr__(self, "network", Network(self))

    def encode(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> Activations:
        network = self.network
        group = network.group_of(task)
        for name, part in network.parts.items():
            if group in part.readers and self.is_initializing():
                scope: Any = self._scope_of(task) if part.own else self.scope
                entry = network.entry(name) if part.own else name
                if not scope.has_variable("params", entry):
                    one = dataclasses.replace(part, copies=0) if part.own else part
                    scope.put_variable("params", entry, one.init(self.make_rng("params")))
        return super().encode(vectors, batch, task, train)

    def forward(self, batch: Batch, task: str, train: bool = False) -> Output:
        outputs, loss, activations = super().forward(batch, task, train)
        network, own = self.network, self.tasks[task]
        if isinstance(outputs, _Weighed):
            loss, outputs = outputs.loss, None
        hooks = (network, self._params(network, own), network.group_of(own))
        return Output(outputs, loss, activations | {"hooks": hooks})

    def shared_layer(self, level: int, inputs: jax.Array, mask: jax.Array) -> jax.Array:
        name, apart = f"shared_{level}", mask.ndim == 3
        inputs, mask = with_texts((inputs, mask), apart)
        states = self.network.parts[name].apply(self.get_variable("params", name), inputs, mask)
        return without_texts(states, apart)

    def own_tower(
        self, embedded: jax.Array, shared: Sequence[jax.Array], batch: Batch, task: Task, train: bool
    ) -> Activations:
        network, key = self.network, self.make_rng("dropout") if train and self.dropout else None
        group, params = network.group_of(task), self._params(network, task)
        inputs, stacked = (
            TowerInputs(with_texts(embedded, task.pair), with_texts(shared, task.pair), key),
            grouped(batch, group),
        )
        offers = (each.extract(network, params, group, stacked, inputs) for each in self.users)
        found = next(filter(None, offers), None)
        if found is None:
            name, keys = f"tower_{group.name}", None if key is None else key[None]
            private, words = network.parts[name].apply_each(params[name], *inputs[:2], stacked.mask, keys)
            found = Extracted(private, words, mean_max_pool(words, stacked.mask))
        private, words, pooled = without_texts(tuple(found[:3]), task.pair)
        return {"private": private, "words": words, "pooled": pooled, "hook_terms": found.figures}

    def project_pair(self, compared: jax.Array, task: Task) -> jax.Array:
        network, name = self.network, f"pair_{group_name(task)}"
        return network.parts[name].apply_each(self._params(network, task)[name], compared[None])[0]

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        network = self.network
        if (group := network.group_of(task)) not in network.heads:
            return super().head(features, batch, task)
        head, inputs = (
            network.heads[group],
            (self._params(network, task), features[None], grouped(batch, group)),
        )
        if self.in_label_embedding(task):
            inputs[0]["label_offset"] = self.label_offset(task)
        if batch.labels is None:
            return _Predicted(first_of(head.predict(*inputs))), None
        return _Weighed(head.loss(*inputs)[0]), None

    def predict(self, batch: Batch, task: str) -> dict[str, jax.Array]:
        outputs = self.forward(batch, task).outputs
        return (
            dict(outputs)
            if isinstance(outputs, _Predicted)
            else kind_of(self.tasks[task]).predict(outputs, batch)
        )

    @property
    def regulariser(self) -> Regulariser:
        return _Hooks(self.users)

    @property
    def training_only(self) -> tuple[str, ...]:
        return tuple(name for name, part in self.network.parts.items() if part.training_only)

    @property
    def levels(self) -> dict[str, int]:
        return super().levels | {
            n: part.level for n, part in self.network.parts.items() if part.level is not None
        }

    @property
    def rate_scales(self) -> dict[str, float]:
        network = self.network
        return {network.entry(n) if p.own else n: p.learning_rate_scale for n, p in network.parts.items()}

    @nn.nowrap
    def _params(self, network: Network, task: Task) -> Params:
        """By the parts' names, with the task's own ones on an axis of 1."""
        params, group = dict(self.variables["params"]), network.group_of(task)
        own = params.pop(TASKS, {}).get(task.name, {})
        names = {
            network.entry(n): n for n, part in network.parts.items() if part.own and group in part.readers
        }
        names.setdefault(HEAD, f"head_{group.name}")
        return params | {name: lift(own[entry]) for entry, name in names.items() if entry in own}


@dataclasses.dataclass(frozen=True)
class _Hooks(Regulariser):
    mechanisms: tuple[Mechanism, ...]

    def init_state(self, key: jax.Array, model: Any, tables: dict[str, jax.Array]) -> Any:
        return {name: own for each in self.mechanisms for name, own in each.init_side(model.network).items()}

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        found = output.activations
        network, params, group = found["hooks"]
        words, shared, private = with_texts((found["words"], found["shared"], found["private"]), group.pair)
        pooled = None if group.word_level else found["pooled"][None]
        terms = dict(found.get("hook_terms") or {})
        features = Features(words, pooled, shared, private, found.get("hook_terms"))
        for mechanism in self.mechanisms:
            terms |= mechanism.terms(network, params | state, group, grouped(batch, group), features)
        return {name: term._replace(value=term.value[0]) for name, term in terms.items()}

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        for mechanism in self.mechanisms:
            state = state | mechanism.update_side(state, statistics)
        return state, {}


class _Predicted(dict):
    """What a user's head predicts, where the model's own gives logits."""


class _Weighed(NamedTuple):
    """The loss of a user's head, which has weighed its labels itself."""

    loss: jax.Array
