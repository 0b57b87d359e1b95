"""Carving dev and test rows out of training rows.

All texts stand in one order, which follows from their hashes and the seed. A file's test rows are its texts
at one end of that order, and its dev rows those at the other. So the splits do not depend on the labels or on
the order of rows and tasks, and few texts move when a file grows. A text has one role in all tasks.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mtl_jax.config import DataConfig
from mtl_jax.data.examples import role_of
from mtl_jax.data.identity import shuffled
from mtl_jax.data.seen import SeenTexts, union
from mtl_jax.data.sources import Source
from mtl_jax.kinds import KINDS

FREE, TRAIN, DEV, TEST = -1, 0, 1, 2
CODES = {"train": TRAIN, "dev": DEV, "test": TEST}
_USUAL_FRACTION, _USUAL_MOST = 0.1, 10_000
_LARGEST_SHARE = 0.05  # Of a split's rows, for one repeated text.

RowsBySplit = dict[str, np.ndarray]


@dataclasses.dataclass
class _Pool:
    """The rows of one training file from which splits are carved."""

    positions: np.ndarray  # [rows]: each text's position in the order of all texts.
    classes: list[np.ndarray]  # For each label column, [rows]: `Kind.essential`, and -1 without a label.
    labelled: list[np.ndarray]  # For each label column, the positions of the texts that have a label.
    order: np.ndarray  # [rows]: an order that does not depend on the file's.
    sizes: dict[str, int]  # The number of texts that each carved split should get.


def carved_splits(source: Source, settings: DataConfig) -> tuple[str, ...]:
    """Returns those of `dev` and `test` that come out of the source's training file."""
    return tuple(split for split in source.missing if split != "test" or settings.test_fraction != 0)


def carved_size(texts: int, split: str, settings: DataConfig) -> int:
    """Returns how many of a file's distinct texts a carved split should get."""
    if fraction := settings.test_fraction if split == "test" else settings.dev_fraction:
        return round(fraction * texts)
    # The size nears its limit smoothly. A sharp limit would move many texts of a file that grows past it.
    size = _USUAL_FRACTION * texts
    return round(size / (1 + (size / _USUAL_MOST) ** 4) ** 0.25)


def carve(sources: Sequence[Source], settings: DataConfig, seen: SeenTexts) -> list[RowsBySplit]:
    """Returns for each source the rows of its training file that go to `train` and to each carved split.

    A source that needs no carving gets an empty dict. Texts that earlier models have `seen` keep their roles.
    """
    carved = [source for source in sources if carved_splits(source, settings)]
    if not carved:
        return [{} for _ in sources]
    ranks = union(shuffled(source.readings["train"].keys, settings.split_seed) for source in carved)
    pools = {id(source): _pool(source, ranks, settings) for source in carved}
    ordered = sorted(pools.values(), key=lambda pool: (len(pool.positions), int(pool.positions.sum())))
    roles = np.full(len(ranks), FREE, np.int8)

    def among(keys: np.ndarray) -> np.ndarray:
        return np.isin(ranks, shuffled(keys, settings.split_seed))

    def claim(texts: np.ndarray, role: int) -> None:
        roles[texts & (roles == FREE)] = role

    before = {split: among(getattr(seen, split)) for split in CODES}
    claim(before["train"], TRAIN)
    files = [(split, reading) for source in sources for split, reading in source.readings.items()]
    given = {
        role: among(union(reading.keys for split, reading in files if role_of(split) == role))
        for role in ("dev", "test")
    }
    claim(given["test"] & ~before["dev"], TEST)
    claim(given["dev"], DEV)
    for pool in ordered:
        _train_on_repeated_texts(roles, pool)
        _train_on_every_class(roles, pool, before["dev"] | before["test"])
    for pool in ordered:
        for split in pool.sizes:
            claim(before[split] & np.isin(np.arange(len(roles)), pool.positions), CODES[split])
    claim(before["dev"], TRAIN)
    claim(among(union(s.readings["train"].keys for s in sources if id(s) not in pools)), TRAIN)
    for pool in ordered:
        for split, size in pool.sizes.items():
            _fill(roles, np.unique(pool.positions), split, size)
    # A column with few labels still needs a row in each split.
    columns = [(positions, pool) for pool in ordered for positions in pool.labelled]
    for positions, pool in sorted(columns, key=lambda column: (len(column[0]), int(column[0].sum()))):
        for split in pool.sizes:
            _fill(roles, positions, split, 1)
    return [_rows(roles, pools[id(source)]) if id(source) in pools else {} for source in sources]


def _pool(source: Source, ranks: np.ndarray, settings: DataConfig) -> _Pool:
    reading = source.readings["train"]
    positions = np.searchsorted(ranks, shuffled(reading.keys, settings.split_seed))
    kinds = [KINDS[target.kind]() for target in reading.targets]
    strata = [kind.strata(target.labels) for kind, target in zip(kinds, reading.targets, strict=True)]
    texts = len(np.unique(positions))
    return _Pool(
        positions,
        [kind.essential(codes) for kind, codes in zip(kinds, strata, strict=True)],
        [np.unique(positions[codes >= 0]) for codes in strata],
        np.lexsort((*strata, positions)),
        {split: carved_size(texts, split, settings) for split in carved_splits(source, settings)[::-1]},
    )


def _train_on_repeated_texts(roles: np.ndarray, pool: _Pool) -> None:
    """Keeps out of the carved splits a text so common that it alone would decide their scores."""
    positions, counts = np.unique(pool.positions, return_counts=True)
    usual = np.median(counts)
    most = max(_LARGEST_SHARE * min(pool.sizes.values()), 2) * usual
    roles[positions[(counts > most) & (roles[positions] == FREE)]] = TRAIN


def _train_on_every_class(roles: np.ndarray, pool: _Pool, held_out_before: np.ndarray) -> None:
    """Reserves a training row for each class: the one that carving would be least likely to take."""
    middle_first = np.lexsort((np.abs(pool.positions - len(roles) // 2), held_out_before[pool.positions]))
    positions = pool.positions[middle_first]
    for classes in (column[middle_first] for column in pool.classes):
        trained = np.unique(classes[roles[positions] == TRAIN])
        rows = np.flatnonzero((roles[positions] == FREE) & (classes >= 0) & ~np.isin(classes, trained))
        roles[positions[rows[np.unique(classes[rows], return_index=True)[1]]]] = TRAIN


def _fill(roles: np.ndarray, positions: np.ndarray, split: str, size: int) -> None:
    """Gives `split` free texts from its end of the ascending `positions`, until it has `size` of them."""
    free = positions[roles[positions] == FREE]
    lacking = max(size - int((roles[positions] == CODES[split]).sum()), 0)
    roles[(free if split == "test" else free[::-1])[:lacking]] = CODES[split]


def _rows(roles: np.ndarray, pool: _Pool) -> RowsBySplit:
    ordered = roles[pool.positions[pool.order]]
    held_out = {split: pool.order[ordered == CODES[split]] for split in sorted(pool.sizes)}
    return {"train": pool.order[~np.isin(ordered, [CODES[split] for split in held_out])], **held_out}
