"""`Mechanism` and its hooks, as an adapter on `SharedPrivate`. Nothing else in the package depends on it.

Hooks see arrays [K, B, S, L, ...]: K tasks of one group, B rows, S texts a row and L tokens. A model runs one
task at a time, so K is 1 here.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import Config, ModelConfig
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import group_name
from mtl_jax.data.examples import TaskData
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.pooling import EXCLUDED, mean_max_pool
from mtl_jax.losses.base import Clock, Regulariser, Statistics, Terms
from mtl_jax.methods import LETTERS
from mtl_jax.models.base import HEAD, TASKS, Activations, Output, Params
from mtl_jax.models.label_embedding import LabelEmbedding
from mtl_jax.models.shared_private import SharedPrivate, Tower
from mtl_jax.tasks import Task

# What a mechanism is written against.


@dataclasses.dataclass(frozen=True, order=True)
class Group:
    """All tasks of one kind."""

    first: int  # Its first task's place among all tasks.
    kind: str
    pair: bool
    level: int
    classes: tuple[int, ...]
    name: str
    word_level: bool
    widest: Task = dataclasses.field(compare=False)

    @property
    def size(self) -> int:
        return len(self.classes)


class GroupBatch(NamedTuple):
    task: Any  # [K]: rows in the group.
    tokens: Any  # [K, B, S, L]
    marks: Any
    mask: Any
    share: Any  # [K, B]: see `Batch.example_weights`.
    starts: Any = None
    labels: Any = None
    weights: Any = None
    heads: Any = None


@dataclasses.dataclass(frozen=True)
class Part:
    """One named entry of the parameters."""

    module: nn.Module
    inputs: tuple[Any, ...]  # Example arguments, for the shapes.
    readers: tuple[Group, ...]  # The groups whose batches reach it.
    copies: int = 0  # If not 0, so many are stacked on a leading axis.
    own: bool = False  # Its copies belong to its one reader's tasks, and a hook gets only its K tasks' own.
    level: int | None = None  # Its place in the hierarchy, for JMT.
    learning_rate_scale: float = 1.0
    training_only: bool = False

    @classmethod
    def per_task(cls, module: nn.Module, inputs: tuple[Any, ...], group: Group) -> "Part":
        return cls(module, inputs, (group,), copies=group.size, own=True)

    def init(self, key: jax.Array) -> Any:
        def one(key: jax.Array) -> Any:
            return self.module.lazy_init(key, *self.inputs)["params"]

        return jax.vmap(one)(jax.random.split(key, self.copies)) if self.copies else one(key)

    def apply(self, params: Any, *inputs: Any, **options: Any) -> Any:
        """One copy."""
        return self.module.apply({"params": params}, *inputs, **options)

    def apply_each(self, params: Any, *inputs: Any) -> Any:
        """Each of the stacked copies on its own inputs, [K, ...]."""
        if len(jax.tree.leaves(params)[0]) > 1:
            return jax.vmap(self.apply)(params, *inputs)
        return _lift(self.apply(*_first((params, *inputs))))


def example(*shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


class Features(NamedTuple):
    words: jax.Array  # [K, B, S, L, W]
    pooled: jax.Array | None = None  # [K, B, 2W], for sentence-level tasks.
    shared: tuple[jax.Array, ...] = ()  # Each [K, B, S, L, W]
    private: jax.Array | None = None  # [K, B, S, L, W]
    figures: Terms | None = None


class TowerInputs(NamedTuple):
    embedded: jax.Array  # [K, B, S, L, embedding size], after dropout.
    shared: tuple[jax.Array, ...]  # Each [K, B, S, L, W], after dropout.
    key: jax.Array | None


class Extracted(NamedTuple):
    private: jax.Array  # p, [K, B, S, L, W]
    words: jax.Array  # p̂, [K, B, S, L, W]
    pooled: jax.Array | None  # v, [K, B, S, 2W], for sentence-level tasks.
    figures: Terms | None = None


def weighted_sum(losses: jax.Array, batch: GroupBatch) -> jax.Array:
    return (losses * batch.weights).reshape(len(losses), -1).sum(1)


@dataclasses.dataclass(frozen=True)
class Head:
    """`inputs` are pooled vectors [K, B, width], or word states [K, B, L, width] for word-level tasks."""

    group: Group
    width: int

    @property
    def name(self) -> str:
        return f"head_{self.group.name}"

    @property
    def part(self) -> Part:
        task = self.group.widest
        inputs = example(*[1] * (1 + task.word_level), self.width)
        return Part.per_task(kind_of(task).head(task.labels), (inputs,), self.group)

    def parts(self) -> dict[str, Part]:
        return {self.name: self.part}

    def logits(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> Any:
        kind, own = kind_of(self.group.widest), _first(params[self.name])
        if kind.pads:
            real = jnp.arange(max(self.group.classes)) < jnp.array(self.group.classes)[batch.task[0]]
            own = own | {"bias": jnp.where(real, own["bias"], EXCLUDED)}
        layer: Any = functools.partial(self.part.apply, own)
        return _lift(kind.outputs(layer, inputs[0], _plain(batch, self.group)))

    def loss(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> jax.Array:
        """[K]"""
        outputs = _first(self.logits(params, inputs, batch))
        return weighted_sum(
            kind_of(self.group.widest).losses(outputs, _plain(batch, self.group))[None], batch
        )

    def predict(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> dict[str, jax.Array]:
        outputs = _first(self.logits(params, inputs, batch))
        return _lift(kind_of(self.group.widest).predict(outputs, _plain(batch, self.group)))


@dataclasses.dataclass(frozen=True)
class Mechanism:
    """Override what you need. Fields must be hashable: they decide when a step is compiled again."""

    shared_layers: ClassVar[int] = 0  # The least that it needs.

    @classmethod
    def build(cls, config: Config, tasks: Sequence[Task]) -> Self:
        """`tasks` are the main ones, in the model's order. Raise `UserError` if it cannot work on them."""
        return cls()

    @classmethod
    def auxiliary_data(cls, config: Config, main: dict[str, TaskData]) -> dict[str, tuple[Task, TaskData]]:
        """Further tasks to train, each on the shared layer that its `level` names."""
        return {}

    def parts(self, network: "Network", existing: Mapping[str, Part]) -> dict[str, Part]:
        """New parameters, or replacements for existing ones."""
        return {}

    def init_side(self, network: "Network") -> Params:
        """State that no optimiser trains. `terms` finds its entries among the parameters."""
        return {}

    def update_side(self, side: Params, statistics: Statistics) -> Params:
        """New values of those entries, after a step of main tasks."""
        return {}

    def head(self, network: "Network", usual: Head) -> Head:
        return usual

    def extract(
        self, network: "Network", params: Params, group: Group, batch: GroupBatch, inputs: TowerInputs
    ) -> Extracted | None:
        """Takes the place of the task's own tower and its pooling."""
        return None

    def terms(
        self, network: "Network", params: Params, group: Group, batch: GroupBatch, features: Features
    ) -> Terms:
        """Loss terms and metrics, each [K], for a batch of main tasks."""
        return {}


MECHANISMS: dict[str, type[Mechanism]] = {}


def register_mechanism(letter: str, mechanism: type[Mechanism]) -> None:
    """Lets `method` hold `letter`."""
    if len(letter) != 1 or not letter.isupper():
        raise UserError(f"A mechanism is named by one capital letter, not {letter!r}.")
    if letter in LETTERS and getattr(MECHANISMS.get(letter), "__qualname__", "") != mechanism.__qualname__:
        raise UserError(f"The letter {letter} stands for another mechanism. Choose another.")
    MECHANISMS[letter] = mechanism
    LETTERS.add(letter)


class Network:
    """What a hook may ask of the model."""

    def __init__(self, model: "WithMechanisms") -> None:
        self.model, self.mechanisms, self.width = model.settings, model.users, model.width
        self.embedding_size, self.shared_layers = model.embedding_size, model.depth
        self.dropout_rate, self.dtype = model.dropout, jnp.dtype(model.dtype)
        self.groups: tuple[Group, ...] = ()
        for name, alike in itertools.groupby(model.tasks.values(), group_name):
            tasks = list(alike)
            first = list(model.tasks).index(tasks[0].name)
            task, classes = max(tasks, key=lambda t: len(t.labels)), tuple(len(t.labels) for t in tasks)
            self.groups += (
                Group(first, task.kind, task.pair, task.level, classes, name, task.word_level, task),
            )
        self.main_groups = tuple(group for group in self.groups if not group.level)
        self.main_tasks = len(model.main_tasks)
        joint = tuple(group for group in self.groups if model.in_label_embedding(group.widest))

        self.parts = self._usual_parts("B" in model.mechanisms)
        for mechanism in self.mechanisms:
            self.parts = self.parts | mechanism.parts(self, self.parts)
        self.heads: dict[Group, Head] = {}  # Those that a mechanism has changed.
        for group in self.groups:
            head = usual = Head(group, self.width * (1 if group.word_level else 2))
            if group in joint:
                head = usual = _JointHead(group, usual.width, model.label_embedding_layer(parent=None), joint)
            for mechanism in self.mechanisms:
                head = mechanism.head(self, head)
            if head is not usual:
                self.heads[group] = head
                self.parts |= head.parts()

    def group_of(self, task: Task) -> Group:
        return next(group for group in self.groups if group.name == group_name(task))

    def entry(self, name: str) -> str:
        """What an `own` part is called among a task's parameters."""
        suffix = f"_{self.parts[name].readers[0].name}"
        return name.removesuffix(suffix) if name in (f"tower{suffix}", f"pair{suffix}") else name

    def _usual_parts(self, gated: bool) -> dict[str, Part]:
        size, mask, parts = self.model.hidden_size, example(1, 1, 1, dtype=bool), {}
        for level in range(1, self.shared_layers + 1):
            inputs = example(1, 1, 1, self.embedding_size + (level - 1) * self.width)
            readers = tuple(group for group in self.groups if (group.level or level) >= level)
            parts[f"shared_{level}"] = Part(
                BiLSTM(size, dtype=self.dtype), (inputs, mask), readers, level=level
            )
        shared = [example(1, 1, 1, self.width)] * self.shared_layers
        for group in self.main_groups:
            if not gated:
                tower = _KeyedTower(size, group.pair, self.dropout_rate, self.dtype)
                examples = (example(1, 1, 1, self.embedding_size), shared, mask)
                parts[f"tower_{group.name}"] = Part.per_task(tower, examples, group)
            if group.pair:
                layer = nn.Dense(2 * self.width)
                parts[f"pair_{group.name}"] = Part.per_task(layer, (example(1, 8 * self.width),), group)
        return parts


# The adapter.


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
        inputs, mask = _with_texts((inputs, mask), apart)
        states = self.network.parts[name].apply(self.get_variable("params", name), inputs, mask)
        return _without_texts(states, apart)

    def own_tower(
        self, embedded: jax.Array, shared: Sequence[jax.Array], batch: Batch, task: Task, train: bool
    ) -> Activations:
        network, key = self.network, self.make_rng("dropout") if train and self.dropout else None
        group, params = network.group_of(task), self._params(network, task)
        inputs, stacked = (
            TowerInputs(_with_texts(embedded, task.pair), _with_texts(shared, task.pair), key),
            _grouped(batch, group),
        )
        offers = (each.extract(network, params, group, stacked, inputs) for each in self.users)
        found = next(filter(None, offers), None)
        if found is None:
            name, keys = f"tower_{group.name}", None if key is None else key[None]
            private, words = network.parts[name].apply_each(params[name], *inputs[:2], stacked.mask, keys)
            found = Extracted(private, words, mean_max_pool(words, stacked.mask))
        private, words, pooled = _without_texts(tuple(found[:3]), task.pair)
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
            (self._params(network, task), features[None], _grouped(batch, group)),
        )
        if self.in_label_embedding(task):
            inputs[0]["label_offset"] = self.label_offset(task)
        if batch.labels is None:
            return _Predicted(_first(head.predict(*inputs))), None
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
        return params | {name: _lift(own[entry]) for entry, name in names.items() if entry in own}


@dataclasses.dataclass(frozen=True)
class _Hooks(Regulariser):
    mechanisms: tuple[Mechanism, ...]

    def init_state(self, key: jax.Array, model: Any, tables: dict[str, jax.Array]) -> Any:
        return {name: own for each in self.mechanisms for name, own in each.init_side(model.network).items()}

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        found = output.activations
        network, params, group = found["hooks"]
        words, shared, private = _with_texts((found["words"], found["shared"], found["private"]), group.pair)
        pooled = None if group.word_level else found["pooled"][None]
        terms = dict(found.get("hook_terms") or {})
        features = Features(words, pooled, shared, private, found.get("hook_terms"))
        for mechanism in self.mechanisms:
            terms |= mechanism.terms(network, params | state, group, _grouped(batch, group), features)
        return {name: term._replace(value=term.value[0]) for name, term in terms.items()}

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        for mechanism in self.mechanisms:
            state = state | mechanism.update_side(state, statistics)
        return state, {}


@dataclasses.dataclass(frozen=True)
class _JointHead(Head):
    layer: LabelEmbedding
    readers: tuple[Group, ...]

    @property
    def name(self) -> str:
        return "label_embedding"

    @property
    def part(self) -> Part:
        """The label embedding's parameters are those of a `Dense` over all labels."""
        layer = nn.Dense(sum(map(len, self.layer.anchors)), kernel_init=nn.initializers.normal(0.02))
        return Part(layer, (example(1, self.width),), self.readers)

    def logits(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> Any:
        return _lift(self._apply(params, inputs, batch)[0])

    def loss(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> jax.Array:
        return weighted_sum(self._apply(params, inputs, batch)[1][None], batch)

    def _apply(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> Any:
        variables = {"params": params[self.name]}
        return self.layer.apply(
            variables, inputs[0], _plain(batch, self.group), self.group.widest, params["label_offset"]
        )


class _KeyedTower(Tower):
    """Takes its dropout key as an argument."""

    @nn.compact
    def __call__(self, embedded: Any, shared: Any, mask: Any, key: jax.Array | None = None) -> Any:
        tower = Tower(
            self.hidden_size, self.pair, 0.0 if key is None else self.dropout, self.dtype, parent=None
        )
        if self.is_initializing():
            return tower.clone(parent=self.scope)(embedded, shared, mask)
        return tower.apply(
            self.variables, embedded, shared, mask, rngs={} if key is None else {"dropout": key}
        )


class _Predicted(dict):
    """What a user's head predicts, where the model's own gives logits."""


class _Weighed(NamedTuple):
    """The loss of a user's head, which has weighed its labels itself."""

    loss: jax.Array


def _lift(tree: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[None], tree)


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[0], tree)


def _with_texts(tree: Any, apart: bool) -> Any:
    """[B, L, ...], or a pair's [B, 2, L, ...], becomes [1, B, S, L, ...]."""
    return jax.tree.map(lambda array: array[None] if apart else array[None, :, None], tree)


def _without_texts(tree: Any, apart: bool) -> Any:
    return jax.tree.map(lambda array: array[0] if apart else array[0, :, 0], tree)


def _grouped(batch: Batch, group: Group) -> GroupBatch:
    rest = (batch.example_weights, batch.starts, batch.labels, batch.label_weights, batch.heads)
    inputs = _with_texts((batch.tokens, batch.marks, batch.mask), group.pair)
    return GroupBatch(_lift(batch.task - group.first), *inputs, *_lift(rest))


def _plain(batch: GroupBatch, group: Group) -> Batch:
    return Batch(group.first + batch.task[0], *_without_texts(batch[1:4], group.pair), *_first(batch[4:]))
