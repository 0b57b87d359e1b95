"""What a mechanism may add to, or change in, the shared/private framework."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.examples import TaskData
from mtl_jax.models.heads import Head
from mtl_jax.models.parts import Features, Key, Params, Part, Statistics, Terms
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.towers import TowerNetwork


class TowerInputs(NamedTuple):
    embedded: jax.Array  # [K, B, S, L, embedding size], after dropout.
    shared: tuple[jax.Array, ...]  # Each [K, B, S, L, W], after dropout.
    key: Key


class Extracted(NamedTuple):
    private: jax.Array  # p, [K, B, S, L, W]
    words: jax.Array  # p̂, [K, B, S, L, W]
    pooled: jax.Array | None  # v, [K, B, S, 2W], for sentence-level tasks.
    figures: Terms | None = None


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

    def parts(self, network: "TowerNetwork", existing: Mapping[str, Part]) -> dict[str, Part]:
        """New parameters, or replacements for existing ones."""
        return {}

    def init_side(self, network: "TowerNetwork") -> Params:
        """State that no optimiser trains. `terms` finds its entries among the parameters."""
        return {}

    def update_side(self, side: Params, statistics: Statistics) -> Params:
        """New values of those entries, after a step of main tasks."""
        return {}

    def head(self, network: "TowerNetwork", usual: Head) -> Head:
        return usual

    def extract(
        self, network: "TowerNetwork", params: Params, group: Group, batch: Batch, inputs: TowerInputs
    ) -> Extracted | None:
        """Takes the place of the task's own tower and its pooling."""
        return None

    def terms(
        self, network: "TowerNetwork", params: Params, group: Group, batch: Batch, features: Features
    ) -> Terms:
        """Loss terms and figures, for a batch of main tasks."""
        return {}
