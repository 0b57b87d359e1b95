"""Chooses the few padded lengths that get compiled, by what each costs against the padding that it saves."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.tasks import Task

Buckets = dict[str, np.ndarray]  # By group name: the padded lengths, ascending.

_WORTH_COMPILING = 200_000  # Padded tokens that cost a packed BiLSTM as much as one compilation does.
_TRANSFORMER, _UNPACKED = 6, 3  # How many times as much a padded token costs there.
_LEAST_GAIN = 0.01  # Of the padded tokens, for one more shape.
_CANDIDATES = 256
TILE = 128


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The sizes that suit the hardware. An accelerator compiles slowly, and computes in tiles of 8 by 128."""

    on_cpu: bool = True
    limit: int | None = None  # The most positions that the model reads.
    recurrent: bool = False  # Then positions come one after another, and each padded one launches kernels.

    @property
    def most_shapes(self) -> int:
        """The most shapes of a run, unless it has more groups of tasks than that, or texts in windows."""
        return 12 if self.on_cpu else 4

    def lengths(self, needs: np.ndarray, window_length: int | None = None) -> np.ndarray:
        """Rounds lengths up to a multiple of 4 on a CPU, and of 8 on an accelerator.

        For attention on an accelerator, they are 16, 32, 64 or a multiple of 128.
        """
        unit = 4 if self.on_cpu else 8
        rounded = np.maximum(-(-needs // unit) * unit, unit)
        if not (self.on_cpu or self.recurrent):
            rounded = np.where(needs > TILE, -(-needs // TILE) * TILE, 2 ** np.ceil(np.log2(needs.clip(16))))
        if window_length:  # Or the batch would have room for two.
            rounded = np.where(rounded < 2 * window_length, rounded, window_length)
        return np.maximum(np.minimum(rounded, self.limit or np.inf), needs).astype(np.int64)

    def rows(self, count: int) -> int:
        """Rounds up the number of rows of a matrix whose size is only a bound."""
        return count if self.on_cpu else -(-count // TILE) * TILE


ON_CPU = Tiling()


def choose_buckets(
    config: Config,
    tasks: Mapping[str, Task],
    rows: Mapping[str, Rows],
    tiling: Tiling = ON_CPU,
    packed: bool = True,
) -> Buckets:
    """Returns each group's padded lengths: `data.buckets` at most, then those for rows of several windows.

    When every task is in each step, all groups have as many buckets, and a step takes the same one of each.
    `packed` says whether the layers can skip the padding, if the config lets them.
    """
    layout = Layout(tasks.values())
    buckets = _one_window_buckets(config, layout, rows, tiling, packed and config.train.packing)
    for group, names in layout.by_kind.items():
        long = [rows[name].longest[rows[name].window_counts > 1] for name in names]
        buckets[group] = np.concatenate([buckets[group], np.unique(np.concatenate(long))])
    if config.train.schedule != "all":
        return buckets
    count = max(map(len, buckets.values()))
    return {group: np.pad(lengths, (0, count - len(lengths)), "edge") for group, lengths in buckets.items()}


def _one_window_buckets(
    config: Config, layout: Layout, rows: Mapping[str, Rows], tiling: Tiling, packed: bool
) -> Buckets:
    """Returns each group's padded lengths for the rows that fit one window."""
    train, members = config.train, layout.by_kind
    size, needs = train.batch_size * train.accumulate, {}  # The length of each batch, if rows were sorted.
    for name in layout.names:
        lengths = rows[name].longest[rows[name].window_counts == 1]
        lengths = np.sort(lengths)[::-size][::-1] if len(lengths) else np.ones(1, np.int64)
        needs[name] = tiling.lengths(lengths, rows[name].window_length)
    widths = {group: size * rows[names[0]].lengths.shape[1] for group, names in members.items()}
    steps = sum(len(needs[name]) for name in layout.main)
    if train.schedule == "all":
        steps = round(steps / len(layout.main))
        ranks = np.arange(1, steps + 1) / steps
        columns = [
            np.max([np.quantile(needs[name], ranks, method="higher") for name in names], axis=0)
            for names in members.values()
        ]
        step_rows = np.array([widths[group] * len(names) for group, names in members.items()])
        choices, programs = [best_shapes(np.stack(columns, axis=1), step_rows, config.data.buckets)], [1]
    else:
        pooled = {
            group: np.sort(np.concatenate([needs[name] for name in members[group]])) for group in members
        }
        choices = [
            best_shapes(pooled[g][:, None], np.array([widths[g]]), config.data.buckets) for g in members
        ]
        programs = [sum(group.name == name for group in layout.groups) for name in members]
    epochs = min(max(train.epochs, train.min_steps / steps), (train.max_steps or np.inf) / steps)
    token_cost = (_TRANSFORMER if config.model.pretrained else 1) * (1 if packed else _UNPACKED)
    chosen = _worth_compiling(choices, programs, _WORTH_COMPILING / token_cost / epochs, tiling.most_shapes)
    return dict(zip(members, (column for shapes in chosen for column in shapes.T), strict=True))


def _worth_compiling(
    choices: list[list[tuple[float, np.ndarray]]], programs: list[int], price: float, most: int
) -> list[np.ndarray]:
    """Returns one of each list of `best_shapes`, by adding the shape that saves the most until none pays.

    Args:
        choices: The result of `best_shapes` for each kind of step.
        programs: How many compilations a shape of each kind takes.
        price: The padded tokens of an epoch that cost as much as one compilation.
        most: The most compilations.
    """
    taken = [0] * len(choices)

    def gain(kind: int) -> float:
        tokens = [padded for padded, _ in choices[kind][taken[kind] : taken[kind] + 2]]
        fits = np.dot(programs, np.add(taken, 1)) + programs[kind] <= most
        saved = tokens[0] - tokens[-1]
        return saved / programs[kind] if fits and saved > _LEAST_GAIN * tokens[-1] else 0

    while gain(kind := max(range(len(choices)), key=gain)) > price:
        taken[kind] += 1
    return [options[at][1] for options, at in zip(choices, taken, strict=True)]


def best_shapes(needs: np.ndarray, rows: np.ndarray, most: int) -> list[tuple[float, np.ndarray]]:
    """Returns for 1 to `most` shapes the fewest padded tokens of an epoch, and those shapes [shapes, G].

    `needs` [steps, G] is the length that each of G groups needs in each step of an epoch, with every
    column ascending, and `rows` [G] the sentences that each has in a step.
    """
    ends = np.unique(np.linspace(0, len(needs), _CANDIDATES + 1).round().astype(int))
    tokens = needs[ends[1:] - 1] @ rows
    # cost[i, j]: the steps from ends[i] to ends[j + 1], all padded like the last of them.
    steps = ends[None, 1:] - ends[:-1, None]
    cost = np.where(steps > 0, steps * tokens, np.inf)

    best, cuts, choices = cost[0], [[end] for end in range(len(cost))], []
    for _ in range(most):
        choices.append((best[-1], np.unique(needs[ends[1:][cuts[-1]] - 1], axis=0)))
        totals = np.concatenate([[0], best[:-1]])[:, None] + cost
        best, starts = totals.min(0), totals.argmin(0)
        cuts = [[*(cuts[start - 1] if start else []), end] for end, start in enumerate(starts)]
    return choices
