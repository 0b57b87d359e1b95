"""Proposes ways to divide the tasks into groups."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from mtl_jax.grouping.designs import Subset

Grouping = tuple[Subset, ...]


def proposals(tasks: Subset, units: Sequence[Subset], expected: Callable[[Subset], float]) -> list[Grouping]:
    """Returns the most promising grouping between all together and each alone, and the best into two groups.

    It merges the two groups that gain most, again and again. After each merge it moves single `units` for as
    long as that raises the sum of the groups' `expected` scores.
    """
    expected = functools.cache(expected)

    def ordered(groups: Iterable[Iterable[str]]) -> Grouping:
        subsets = (tuple(sorted(group, key=tasks.index)) for group in groups)
        return tuple(sorted(subsets, key=lambda subset: tasks.index(subset[0])))

    def total(grouping: Grouping) -> float:
        return sum(map(expected, grouping))

    def merges(grouping: Grouping) -> Iterator[Grouping]:
        for first, second in itertools.combinations(grouping, 2):
            yield ordered([first + second, *(group for group in grouping if group not in (first, second))])

    def moves(grouping: Grouping) -> Iterator[Grouping]:
        for unit, target in itertools.product(units, grouping):
            if unit not in grouping and unit[0] not in target:
                yield ordered(
                    {*group, *unit} if group == target else {*group} - {*unit} for group in grouping
                )

    path, grouping = [], ordered(units)
    while len(grouping) > 2:
        grouping = max(merges(grouping), key=total)
        while (moved := max([grouping, *moves(grouping)], key=total)) != grouping:
            grouping = moved
        path.append(grouping)
    return list(dict.fromkeys([max(reversed(path), key=total), path[-1]])) if path else []
