"""The steps of a meta stage. Each holds several episodes, and an episode is a few batches of one task."""

import math
from collections.abc import Mapping

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches.buckets import Buckets
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.schedule import PlannedStep, Schedule, apportion
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.errors import UserError


class EpisodeSchedule(Schedule):
    """The steps of meta-learning, whose `rows` are [episodes, batches, rows] for each task in the step.

    No episode has a row twice.
    """

    def __init__(
        self,
        config: Config,
        layout: Layout,
        rows: Mapping[str, Rows],
        buckets: Buckets,
        episodes: int,
        batches: int,
    ) -> None:
        """There are `episodes` in a step, and `batches` in an episode."""
        super().__init__(config, layout, rows, buckets)
        self.names, self.episodes, self.batches = layout.names, episodes, batches
        for name in layout.names:
            if len(rows[name]) < batches:
                raise UserError(
                    f"An episode needs {batches} batches, and {name} has only {len(rows[name])} training "
                    f"examples. Lower options.{config.train.algorithm}.inner_steps, or leave the task out of "
                    f"train.source_tasks."
                )
        odds = np.array(list(self._counts.values()))  # Each task's batches in an epoch of joint training.
        self.steps_per_epoch = math.ceil(max(odds.sum() / batches, len(odds)) / episodes)
        self._counts = dict(zip(self._counts, apportion(self.steps_per_epoch * episodes, odds), strict=True))

    def epochs_for(self, steps: int) -> int:
        """Returns the number of epochs that give as many batches as so many steps of joint training."""
        return super().epochs_for(-(-steps // (self.episodes * self.batches)))

    def _packs(self, name: str) -> bool:
        """Returns False: episodes are drawn freely, so their tokens have no bound."""
        return False

    def _plan(self, epoch: int) -> list[PlannedStep]:
        random = np.random.default_rng([self._config.seed, 2, epoch])
        # Each task deals its episodes from the shortest to the longest, so short texts meet short ones.
        waiting = {name: iter(self._draw(name, count, random)) for name, count in self._counts.items()}
        order = random.permutation([name for name, count in self._counts.items() for _ in range(count)])
        steps = []
        for names in order.reshape(-1, self.episodes).tolist():
            rows = {
                name: np.stack([next(waiting[name]) for _ in range(names.count(name))])
                for name in dict.fromkeys(names)
            }
            bucket = max(self._bucket(name, chosen) for name, chosen in rows.items())
            lengths = {
                group: int(sizes[min(bucket, len(sizes) - 1)]) for group, sizes in self._buckets.items()
            }
            steps.append(PlannedStep(rows, lengths))
        return [steps[at] for at in random.permutation(len(steps))]

    def _draw(self, name: str, count: int, random: np.random.Generator) -> list[np.ndarray]:
        """Returns `count` episodes [batches, rows], sorted by length. A small task gets smaller batches."""
        stream, drawn = self._streams[name], list[np.ndarray]()
        size = min(stream.size, len(stream.buckets) // self.batches) * self.batches
        while len(drawn) < count:
            number = min(count - len(drawn), len(stream.buckets) // size)
            chosen = random.permutation(len(stream.buckets))[: number * size]
            chosen = chosen[np.argsort(stream.buckets[chosen], kind="stable")].reshape(number, size)
            drawn += list(random.permuted(chosen, axis=1).reshape(number, self.batches, -1))
        return sorted(drawn, key=lambda rows: self._bucket(name, rows))
