"""Carving as version 0.1 did it, for `data.split_version=1`. It must never change.

It balances each split by the labels, so its splits move when a file grows or other columns are chosen.
"""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtl_jax.config import DataConfig
from mtl_jax.data.examples import Examples, TaskData, role_of
from mtl_jax.data.identity import shuffled
from mtl_jax.data.sources import Source
from mtl_jax.data.splits import CODES, FREE, TRAIN, RowsBySplit, carved_splits
from mtl_jax.kinds import KINDS

USUAL_FRACTION, USUAL_MOST = 0.1, 10_000


@dataclasses.dataclass
class Pool:
    """The training rows of one file, with every label column that is a task."""

    keys: np.ndarray  # uint64 [rows], equal for equal texts.
    columns: dict[tuple[str, str], Sequence[Any]]  # Labels by column and kind, or None where a row has none.
    missing: tuple[str, ...]  # The splits to carve.
    held_out: dict[str, np.ndarray]  # The keys of the `dev` and `test` splits that it came with.


def text_keys(examples: Examples) -> np.ndarray:
    """Returns the hashes by which that version ordered texts, as uint64 [rows]."""

    def hashes(texts: Sequence[Any]) -> np.ndarray:
        digests = bytearray()
        for text in texts:
            words = (text if isinstance(text, str) else " ".join(text)).casefold().split()
            digests += hashlib.blake2s("".join(words).encode("utf-8", "replace"), digest_size=8).digest()
        return np.frombuffer(digests, "<u8")

    keys = hashes(examples.texts)
    return keys if examples.seconds is None else keys + hashes(examples.seconds)


def carve(sources: Sequence[Source], settings: DataConfig, earlier: Sequence[TaskData]) -> list[RowsBySplit]:
    """Returns rows as `splits.carve` does. A text of the `earlier` tasks keeps its split."""
    if not any(source.missing for source in sources):
        return [{} for _ in sources]
    pools: list[Pool] = []
    pool_indices = []
    for source in sources:
        keys = {split: text_keys(reading.examples(None)) for split, reading in source.readings.items()}
        columns = {(target.column, target.kind): target.labels for target in source.readings["train"].targets}
        missing = carved_splits(source, settings)
        # Entries that read the same rows share a pool, whatever their paths are.
        same = [
            pool.missing == missing
            and np.array_equal(pool.keys, keys["train"])
            and all(pool.columns.get(name, labels) == labels for name, labels in columns.items())
            for pool in pools
        ]
        pool_indices.append(same.index(True) if any(same) else len(pools))
        if not any(same):
            pools.append(Pool(keys["train"], {}, missing, {}))
        pool = pools[pool_indices[-1]]
        pool.columns |= columns
        for split in keys.keys() - {"train"}:
            before = pool.held_out.get(role_of(split), keys[split][:0])
            pool.held_out[role_of(split)] = np.concatenate([before, keys[split]])
    settled = [(text_keys(data.splits[split]), role) for data in earlier for split, role in CODES.items()]
    carved = _carve_pools(pools, settings, settled)
    return [carved[index] for index in pool_indices]


def _carve_pools(
    pools: list[Pool], settings: DataConfig, settled: Sequence[tuple[np.ndarray, int]]
) -> list[RowsBySplit]:
    results: list[dict[str, np.ndarray]] = [{} for _ in pools]
    fixed = [*settled, *((pool.keys, TRAIN) for pool in pools if not pool.missing)]
    carved: list[tuple[np.ndarray, int]] = []
    # The pools with the least freedom choose first.
    order = [index for index, pool in enumerate(pools) if pool.missing]
    order.sort(key=lambda i: (len(pools[i].missing), len(pools[i].keys), int(pools[i].keys.sum())))
    for index in order:
        pool = pools[index]
        others = [other for other in pools if other is not pool]
        official = [(o.held_out[s], CODES[s]) for s in ("test", "dev") for o in others if s in o.held_out]
        rank = shuffled(pool.keys, settings.split_seed)
        codes = [KINDS[kind]().strata(pool.columns[name, kind]) for name, kind in sorted(pool.columns)]
        strata = _joint(codes)
        rows = np.lexsort((strata, rank))  # From here on, equal texts are neighbours.
        starts = np.r_[True, rank[rows][1:] != rank[rows][:-1]]
        group = np.cumsum(starts) - 1  # [rows] -> distinct text
        keys = pool.keys[rows][starts]
        roles = _inherited(keys, [*fixed, *carved, *official], pool.missing)
        _assign(roles, strata[rows][starts], [code[rows] for code in codes], group, pool, settings)
        carved += [(keys[roles == role], role) for role in CODES.values()]
        results[index] = {split: rows[roles[group] == CODES[split]] for split in ("train", *pool.missing)}
    return results


def _joint(codes: list[np.ndarray]) -> np.ndarray:
    """Returns a code [rows] for each combination of the columns' codes.

    Columns with fewer classes come first, and are balanced most exactly.
    """
    joint = np.zeros(len(codes[0]), np.int64)
    for code in sorted(codes, key=np.max):
        joint = np.unique(joint * (code.max() + 2) + code + 1, return_inverse=True)[1]
    return joint


def _inherited(
    keys: np.ndarray, earlier: list[tuple[np.ndarray, int]], missing: tuple[str, ...]
) -> np.ndarray:
    """Returns the roles [texts] that the texts already have from other files. The earlier claim wins."""
    roles = np.full(len(keys), FREE, np.int8)
    allowed = [TRAIN, *(CODES[split] for split in missing)]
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
    """Fills in the free `roles` [texts]. `codes` and `group` are [rows]."""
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
        count = min(round(size) - int((roles == CODES[split]).sum()), len(free))
        if count > 0:  # Even steps through the strata give each its share, to within one text.
            roles[free[((np.arange(count) + 0.5) * len(free) / count).astype(int)]] = CODES[split]
        for code in codes:  # A task with few labelled rows still needs one here.
            texts = group[code >= 0]
            if not (roles[texts] == CODES[split]).any():
                roles[texts[roles[texts] == FREE][:1]] = CODES[split]
    roles[roles == FREE] = TRAIN
