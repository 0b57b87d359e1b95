"""Decides which rows of which tasks each step trains on, from the seed and the step's number alone."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches.buckets import Buckets
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.tokens.rows import Rows

_ALIKE = 8  # The fewest rows that may take each other's places.


class PlannedStep(NamedTuple):
    """The rows of one step, and the lengths that they are padded to."""

    rows: dict[str, np.ndarray]  # By task.
    lengths: dict[str, int]  # By group name.
    new_stage: bool = False  # Under JMT.
    joint: bool = False  # Whether the main tasks' rows are the same texts, with -1 where a task has no label.
    phase: float = 0.5  # See `task_batch`.


def _step_size(config: Config) -> int:
    return config.train.batch_size * config.train.accumulate


@dataclasses.dataclass
class _Stream:
    """One task's endless batches. Each pass holds every row once, in batches of similar length."""

    buckets: np.ndarray  # [N]: the first bucket that each row fits.
    windows: np.ndarray  # [N]: a batch costs as much as its row with the most.
    size: int
    seed: tuple[int, ...]
    tokens: np.ndarray | None = None  # [N]: a bound on each row's. If given, a bucket's batches weigh alike.

    @property
    def per_pass(self) -> int:
        return -(-len(self.buckets) // self.size)

    def take(self, start: int, count: int) -> list[np.ndarray]:
        """Returns `count` batches of row indices, from batch number `start` on."""
        first, skipped = divmod(start, self.per_pass)
        batches = itertools.chain.from_iterable(map(self._one_pass, itertools.count(first)))
        return list(itertools.islice(batches, skipped, skipped + count))

    def _one_pass(self, number: int) -> list[np.ndarray]:
        random = np.random.default_rng([*self.seed, number])
        order = random.permutation(len(self.buckets))
        keys = [key for key in (self.tokens, self.windows, self.buckets) if key is not None]
        batches = np.array_split(order[np.lexsort([key[order] for key in keys])], self.per_pass)
        if self.tokens is not None:
            alike = itertools.groupby(batches, lambda rows: (self.buckets[rows[-1]], self.windows[rows[-1]]))
            batches = [rows for _, similar in alike for rows in _dealt_evenly(list(similar), self.tokens)]
        return [batches[at] for at in random.permutation(len(batches))]


def _dealt_evenly(batches: list[np.ndarray], tokens: np.ndarray) -> list[np.ndarray]:
    """Returns the same rows in batches of about equal tokens, by dealing them back and forth by length."""
    rows, count = np.concatenate(batches), len(batches)
    rounds, seats = np.divmod(np.arange(len(rows)), count)
    takers = np.where(rounds % 2, count - 1 - seats, seats)
    dealt = rows[np.argsort(tokens[rows], kind="stable")][np.argsort(takers, kind="stable")]
    return np.split(dealt, np.cumsum(np.bincount(takers))[:-1])


def _token_bounds(rows: Rows, buckets: np.ndarray) -> np.ndarray:
    """Returns a bound [N] on each row's tokens. Similar rows share one, so each pass may shuffle them."""
    tokens = rows.token_counts
    order = np.lexsort([tokens, buckets])
    ranks = np.arange(len(order))
    last_in_bucket = np.searchsorted(buckets[order], buckets[order], side="right") - 1
    bounds = np.empty_like(tokens)
    bounds[order] = tokens[order][np.minimum(ranks // _ALIKE * _ALIKE + _ALIKE - 1, last_in_bucket)]
    return bounds


class Schedule:
    """The steps of joint training: `schedule[n]` is the `PlannedStep` of step n, counted from 0."""

    def __init__(self, config: Config, layout: Layout, rows: Mapping[str, Rows], buckets: Buckets) -> None:
        self._config, self._layout = config, layout
        self._group = {name: layout.group_of[name].name for name in layout.names}
        self._buckets = {group.name: buckets[group.name] for group in layout.groups}
        self._streams = {}
        for number, name in enumerate(layout.names):
            row_buckets = np.searchsorted(buckets[self._group[name]], rows[name].longest).astype(np.int8)
            tokens = _token_bounds(rows[name], row_buckets) if self._packs(name) else None
            seed = (config.seed, 1, number)
            self._streams[name] = _Stream(
                row_buckets, rows[name].window_counts, _step_size(config), seed, tokens
            )
        self._counts = self._batches_per_epoch()
        together = config.train.schedule == "all"
        self.steps_per_epoch = (max if together else sum)(self._counts.values())
        self._epoch: tuple[int, list[PlannedStep]] = (-1, [])

    def __getitem__(self, step: int) -> PlannedStep:
        """Returns the plan of a step. The first is 0."""
        epoch, index = divmod(step, self.steps_per_epoch)
        planned = self._epoch  # Read once, since the thread that builds batches asks too.
        if planned[0] != epoch:
            planned = self._epoch = (epoch, self._plan(epoch))
        return planned[1][index]

    def epochs_for(self, steps: int) -> int:
        """Returns the number of epochs that hold at least so many steps."""
        return -(-steps // self.steps_per_epoch)

    def packed_batches(self) -> Iterator[tuple[str, int, np.ndarray]]:
        """Yields each packed batch's group name, padded length and rows' token bounds, as in every pass."""
        for name, stream in self._streams.items():
            if stream.tokens is not None:
                group = self._group[name]
                for rows in stream.take(0, stream.per_pass):
                    yield group, int(self._buckets[group][self._bucket(name, rows)]), stream.tokens[rows]

    def _packs(self, name: str) -> bool:
        return bool(self._config.train.packing)

    def _batches_per_epoch(self) -> dict[str, int]:
        train, main = self._config.train, self._layout.main
        passes = {name: stream.per_pass for name, stream in self._streams.items()}
        sizes = np.array([passes[name] for name in main])
        total = int(sizes.sum())
        if train.schedule == "all":
            return dict.fromkeys(passes, -(-total // len(main)))
        odds = (sizes / sizes.max()) ** (1 / train.temperature)
        odds = _with_rates(odds, np.array([self._layout.tasks[name].rate or 0.0 for name in main]))
        counts = dict(zip(main, apportion(total, odds), strict=True))
        sampled = max(1, round(self._config.auxiliary.ratio * total))
        return {
            name: counts.get(name) or (passes[name] if train.schedule == "jmt" else sampled)
            for name in passes
        }

    def _plan(self, epoch: int) -> list[PlannedStep]:
        """Returns the steps of one epoch."""
        random = np.random.default_rng([self._config.seed, 0, epoch])
        batches = {name: self._streams[name].take(epoch * n, n) for name, n in self._counts.items()}
        if self._config.train.schedule == "all":
            for name, queue in batches.items():  # Short batches meet short ones.
                queue.sort(key=lambda rows, name=name: self._bucket(name, rows))  # type: ignore[misc]
            order = random.permutation(self.steps_per_epoch)
            return [self._step({name: queue[at] for name, queue in batches.items()}) for at in order]

        stages = [self._layout.names]
        if self._config.train.schedule == "jmt":
            main = self._layout.main
            stages = [*([name] for name in self._layout.names[len(main) :]), main]
        steps = []
        for names in stages:
            stage = [self._step({name: rows}) for name in names for rows in batches[name]]
            first, *rest = (stage[at] for at in random.permutation(len(stage)))
            steps += [first._replace(new_stage=len(stages) > 1), *rest]
        return steps

    def _bucket(self, name: str, rows: np.ndarray) -> int:
        """Returns the index of the first bucket that all these rows of a task fit."""
        return int(self._streams[name].buckets[rows].max())

    def _step(self, rows: dict[str, np.ndarray]) -> PlannedStep:
        bucket = max(self._bucket(name, chosen) for name, chosen in rows.items())
        groups = {self._group[name] for name in rows}
        return PlannedStep(rows, {group: int(self._buckets[group][bucket]) for group in groups})


@functools.lru_cache(maxsize=4)
def most_tokens(schedules: tuple[Schedule, ...], parts: int) -> dict[str, dict[int, int]]:
    """Returns the most real tokens that a part of a packed batch can have, by group name and length."""
    bounds: dict[str, dict[int, int]] = {}
    for schedule in schedules:
        for group, length, tokens in schedule.packed_batches():
            by_length = bounds.setdefault(group, {})
            fullest = np.bincount(np.arange(len(tokens)) % parts, tokens).max()  # Rows are dealt in turn.
            by_length[length] = max(by_length.get(length, 0), int(fullest))
    return bounds


def _with_rates(odds: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Returns the tasks' shares of the steps. Those with a rate of 0 divide the rest by their `odds`."""
    if rates.all() or not rates.any():
        return rates if rates.all() else odds
    return np.where(rates > 0, rates, max(1 - rates.sum(), 0) * odds / odds[rates == 0].sum())


def apportion(total: int, odds: np.ndarray) -> list[int]:
    """Returns whole shares in proportion to `odds`, each at least 1. They sum to `total` if that allows."""
    exact = total * odds / odds.sum()
    shares = np.maximum(np.floor(exact + 1e-9), 1).astype(int)
    while shares.sum() < total:
        shares[np.argmax(exact - shares)] += 1
    while shares.sum() > max(total, len(shares)):
        shares[np.argmax(np.where(shares > 1, shares - exact, -np.inf))] -= 1
    return shares.tolist()
