"""The best dependency tree under arc scores, on the host."""

import numpy as np


def best_tree(scores: np.ndarray) -> np.ndarray:
    """Returns the highest-scoring tree in which exactly one word hangs from the root. Arcs may cross.

    scores: [n, n + 1], by dependent and head; column 0 is the root and column i is word i, from 1.
        An arc that scores -inf or NaN is used only if no tree can do without it.
    Returns each word's head, int[n]. Takes O(n²) time and does not recurse.
    """
    weights = np.array(scores, np.float64)
    if weights.ndim != 2 or weights.shape[1] != len(weights) + 1:
        raise ValueError(f"scores must have shape [n, n + 1], not {list(weights.shape)}")
    words = np.arange(len(weights))
    finite = np.isfinite(weights)
    if not finite.all():
        beyond = (np.abs(weights[finite]).max(initial=0) + 1) * 2 * len(words)
        weights = np.nan_to_num(weights, nan=-beyond, neginf=-beyond, posinf=beyond)
    weights[words, words + 1] = -np.inf
    greedy = weights.argmax(1)
    return greedy if not len(words) or _is_tree(greedy) else _chu_liu_edmonds(weights)


def _is_tree(heads: np.ndarray) -> bool:
    ancestors = np.append(0, heads)
    for _ in range(len(heads).bit_length()):  # Each pass doubles the distance climbed.
        ancestors = ancestors[ancestors]
    return np.count_nonzero(heads == 0) == 1 and not ancestors.any()


def _chu_liu_edmonds(weights: np.ndarray) -> np.ndarray:
    """Contracts cycles, with no regard to the root, until one group of words is left; then gives it the root.

    Keeping the root's arcs to the last is what leaves only one of them in the tree. Groups 0 to n - 1 are the
    words, and each contraction makes a new group, which takes over the row and column of its first member.
    """
    size = len(weights)
    arcs = np.arange(weights.size).reshape(weights.shape)  # The arc between words that each cell stands for.
    rows, columns = np.arange(size), np.arange(size + 1)
    group_in = list(range(size))  # By row.
    best = np.zeros(size)  # By row: the weight of the best arc into the group.
    entering: dict[int, int] = {}  # By group: that arc.
    parent: dict[int, int] = {}  # By group: the group that swallowed it.
    path, left, groups = [0], size, size  # On the path, each row's best head is the next one.
    while left > 1:
        row = path[-1]
        head = int(weights[row, 1:].argmax())
        best[row], entering[group_in[row]] = weights[row, head + 1], arcs[row, head + 1]
        if head not in path:
            path.append(head)
            continue
        start = path.index(head)
        cycle = np.array(path[start:])
        del path[start + 1 :]
        # An arc into the cycle is worth what it gains over the arc that it displaces.
        gains = weights[cycle] - best[cycle, None]
        weights[head], arcs[head] = gains.max(0), arcs[cycle[gains.argmax(0)], columns]
        sources = cycle[weights[:, cycle + 1].argmax(1)] + 1
        leaving, arcs[:, head + 1] = weights[rows, sources], arcs[rows, sources]
        weights[:, cycle + 1] = -np.inf
        weights[:, head + 1] = leaving
        weights[head, head + 1] = -np.inf
        parent.update((group_in[member], groups) for member in cycle)
        group_in[head], groups, left = groups, groups + 1, left - len(cycle) + 1
    entering[groups - 1] = arcs[0, 0]

    # From the outside in: an arc into a group displaces the arcs of all the inner groups that hold its word.
    heads = np.zeros(size, np.intp)
    displaced = set()
    for group in reversed(range(groups)):
        if group not in displaced:
            inner, head = divmod(int(entering[group]), size + 1)
            heads[inner] = head
            while inner != group:
                displaced.add(inner)
                inner = parent[inner]
    return heads
