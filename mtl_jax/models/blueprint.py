"""From a config and its tasks to networks."""

import dataclasses
import functools
from typing import NamedTuple

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.tokens.rows import Preprocessor
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.layers.transformer import EncoderShape
from mtl_jax.models.mechanisms import Mechanism, mechanisms_for
from mtl_jax.models.network import Network
from mtl_jax.models.stack import StackNetwork
from mtl_jax.models.towers import TowerNetwork
from mtl_jax.tasks import Task


class Member(NamedTuple):
    """One network of a run. Methods that share have one; the independent ones have one per task."""

    layout: Layout
    network: Network


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that a trained model is besides its parameters."""

    config: Config  # With no setting left to a default that could change.
    tasks: dict[str, Task]  # The main ones in the config's order, then the auxiliary ones.
    tokenizer: Tokenizer
    embedding_size: int
    pretrained: EncoderShape | None = None

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        limit = self.pretrained.max_positions if self.pretrained else None
        return Preprocessor(
            self.tokenizer, self.config.data.max_length, self.config.sharing.family == "stack", limit
        )

    @functools.cached_property
    def members(self) -> list[Member]:
        return [Member(layout, self._network(layout)) for layout in layouts(self.config, self.tasks)]

    def member_of(self, task: str) -> int:
        """Under `slh` every member has the auxiliary tasks, and the first serves them."""
        return next(number for number, member in enumerate(self.members) if task in member.layout.tasks)

    def _network(self, layout: Layout) -> Network:
        config, method = self.config, self.config.sharing
        common = (config.model, layout.groups, self.embedding_size)
        if method.family == "towers":
            mechanisms = build_mechanisms(config, layout)
            layers = max([method.shared_layers, *(mechanism.shared_layers for mechanism in mechanisms)])
            return TowerNetwork(*common, layers, mechanisms)
        positions = self.preprocessor.longest_row(pair=any(group.pair for group in layout.groups))
        rate_scale = (config.htan.learning_rate or 1.0) / (config.train.learning_rate or 1.0)
        return StackNetwork(*common, method, config.htan, positions, self.pretrained, rate_scale)


def layouts(config: Config, tasks: dict[str, Task]) -> list[Layout]:
    if not config.sharing.independent:
        return [Layout(tasks.values())]
    auxiliary = [task for task in tasks.values() if task.auxiliary]
    return [Layout([task, *auxiliary]) for task in tasks.values() if not task.auxiliary]


def build_mechanisms(config: Config, layout: Layout) -> tuple[Mechanism, ...]:
    main = [layout.tasks[name] for name in layout.main]
    return tuple(mechanism.build(config, main) for mechanism in mechanisms_for(config.sharing.letters))
