"""Carving dev and test rows out of training rows.

Every distinct text gets one role for all tasks, so no task trains on what another holds out. The result
depends on the seed and on the rows, and not on the order of the rows or of the tasks.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtl_jax.config import DataConfig
from mtl_jax.kinds import KINDS

FREE, TRAIN, DEV, TEST = -1, 0, 1, 2
ROLES = {"train": TRAIN, "dev": DEV, "test": TEST}
USUAL_FRACTION, USUAL_MOST = 0.1, 10_000


@dataclasses.dataclass
class Pool:
    """The training rows of one file, with every label column that is a task."""

    keys: np.ndarray  # uint64 [rows], equal for equal texts.
    columns: dict[
        tuple[str, str], Sequence[Any]
    ]  # Labels by column and kind, with None where a row has none.
    missing: tuple[str, ...]  # The splits to carve.
    held_out: dict[str, np.ndarray]  # The keys of the `dev` and `test` splits that it came with.


def carve(
    pools: list[Pool], settings: DataConfig, settled: Sequence[tuple[np.ndarray, int]] = ()
) -> list[dict[str, np.ndarray]]:
    """For each pool, the rows of `train` and of each missing split. Nothing for a pool that lacks none.

    `settled` are the keys of texts that have a role already, each with that role.
    """
    results: list[dict[str, np.ndarray]] = [{} for _ in pools]
    fixed = [*settled, *((pool.keys, TRAIN) for pool in pools if not pool.missing)]
    carved: list[tuple[np.ndarray, int]] = []
    # The pools with the least freedom choose first.
    order = [index for index, pool in enumerate(pools) if pool.missing]
    order.sort(key=lambda i: (len(pools[i].missing), len(pools[i].keys), int(pools[i].keys.sum())))
    for index in order:
        pool = pools[index]
        others = [other for other in pools if other is not pool]
        official = [(o.held_out[s], ROLES[s]) for s in ("test", "dev") for o in others if s in o.held_out]
        rank = _shuffled(pool.keys, settings.split_seed)
        codes = [KINDS[kind]().strata(pool.columns[name, kind]) for name, kind in sorted(pool.columns)]
        strata = _joint(codes)
        rows = np.lexsort((strata, rank))  # From here on, equal texts are neighbours.
        starts = np.r_[True, rank[rows][1:] != rank[rows][:-1]]
        group = np.cumsum(starts) - 1  # [rows] -> distinct text
        keys = pool.keys[rows][starts]
        roles = _inherited(keys, [*fixed, *carved, *official], pool.missing)
        _assign(roles, strata[rows][starts], [code[rows] for code in codes], group, pool, settings)
        carved += [(keys[roles == role], role) for role in ROLES.values()]
        results[index] = {split: rows[roles[group] == ROLES[split]] for split in ("train", *pool.missing)}
    return results


def sample(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """So many rows, in their order. They are drawn by their texts, so a larger sample holds a smaller one."""
    return np.sort(np.argsort(_shuffled(keys, seed), kind="stable")[:count])


def _shuffled(keys: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64's finaliser: one-to-one, and the same in every version of NumPy."""
    mixed = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def _joint(codes: list[np.ndarray]) -> np.ndarray:
    """One code per combination. Columns with fewer classes come first, and are balanced most exactly."""
    joint = np.zeros(len(codes[0]), np.int64)
    for code in sorted(codes, key=np.max):
        joint = np.unique(joint * (code.max() + 2) + code + 1, return_inverse=True)[1]
    return joint


def _inherited(
    keys: np.ndarray, earlier: list[tuple[np.ndarray, int]], missing: tuple[str, ...]
) -> np.ndarray:
    """The roles that texts already have from other files. The earlier claim wins."""
    roles = np.full(len(keys), FREE, np.int8)
    allowed = [TRAIN, *(ROLES[split] for split in missing)]
    for others, role in earlier:
        if len(others):
            others = np.sort(others)
            shared = others[np.minimum(np.searchsorted(others, keys), len(others) - 1)] == keys
            roles[shared & (roles == FREE)] = role if role in allowed else allowed[-1]
    return roles


def _assign(
    roles: np.ndarray,
    strata: np.ndarray,
    codes: list[np.ndarray],
    group: np.ndarray,
    pool: Pool,
    settings: DataConfig,
) -> None:
    """Fill in the free `roles` [texts]. `codes` and `group` are [rows]."""
    for (_, kind), code in zip(sorted(pool.columns), codes, strict=True):
        classes = KINDS[kind]().essential(code)
        trained = np.unique(classes[roles[group] == TRAIN])
        rows = np.flatnonzero((roles[group] == FREE) & (classes >= 0) & ~np.isin(classes, trained))
        roles[group[rows[np.unique(classes[rows], return_index=True)[1]]]] = TRAIN
    order = np.argsort(strata, kind="stable")
    for split in sorted(pool.missing, reverse=True):
        fraction = settings.test_fraction if split == "test" else settings.dev_fraction
        size = fraction * len(roles) if fraction else min(USUAL_FRACTION * len(roles), USUAL_MOST)
        free = order[roles[order] == FREE]
        count = min(round(size) - int((roles == ROLES[split]).sum()), len(free))
        if count > 0:  # Even steps through the strata give each its share, to within one text.
            roles[free[((np.arange(count) + 0.5) * len(free) / count).astype(int)]] = ROLES[split]
        for code in codes:  # A task with few labelled rows still needs one here.
            own = group[code >= 0]
            if not (roles[own] == ROLES[split]).any():
                roles[own[roles[own] == FREE][:1]] = ROLES[split]
    roles[roles == FREE] = TRAIN
