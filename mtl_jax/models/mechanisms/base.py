"""`Mechanism`, its hooks, and what they take and return.

Hooks see arrays [K, B, S, L, ...]: K tasks of one group, B rows, S texts a row and L tokens. A model runs one
task at a time, so K is 1 here.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.examples import TaskData
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.layers.pooling import EXCLUDED
from mtl_jax.losses.base import Statistics, Terms
from mtl_jax.methods import LETTERS
from mtl_jax.models.base import Params
from mtl_jax.models.mechanisms.groups import (
    Group,
    GroupBatch,
    first_of,
    lift,
    ungrouped,
)
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.mechanisms.network import Network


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
        return lift(self.apply(*first_of((params, *inputs))))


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
        kind, own = kind_of(self.group.widest), first_of(params[self.name])
        if kind.pads:
            real = jnp.arange(max(self.group.classes)) < jnp.array(self.group.classes)[batch.task[0]]
            own = own | {"bias": jnp.where(real, own["bias"], EXCLUDED)}
        layer: Any = functools.partial(self.part.apply, own)
        return lift(kind.outputs(layer, inputs[0], ungrouped(batch, self.group)))

    def loss(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> jax.Array:
        """[K]"""
        outputs = first_of(self.logits(params, inputs, batch))
        return weighted_sum(
            kind_of(self.group.widest).losses(outputs, ungrouped(batch, self.group))[None], batch
        )

    def predict(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> dict[str, jax.Array]:
        outputs = first_of(self.logits(params, inputs, batch))
        return lift(kind_of(self.group.widest).predict(outputs, ungrouped(batch, self.group)))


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
