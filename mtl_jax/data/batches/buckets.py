"""Chooses the few padded lengths that get compiled."""

import numpy as np

_WORTH_COMPILING = 10_000  # Padded tokens an epoch that one more shape must save, and 1% of them.
_CANDIDATES = 256


def choose_shapes(needs: np.ndarray, rows: np.ndarray, most: int, gain: float = 1.0) -> np.ndarray:
    """Returns at most `most` shapes, [shapes, G], that fit all steps with the least padding.

    `needs` [steps, G] is the length that each of G groups needs in each step of an epoch, with every
    column ascending, and `rows` [G] the sentences that each has in a step. `gain` is how many times as
    much a saved token is worth as in ten epochs of a BiLSTM.
    """
    needs = np.maximum(-(-needs // 4) * 4, 4)
    ends = np.unique(np.linspace(0, len(needs), _CANDIDATES + 1).round().astype(int))
    tokens = needs[ends[1:] - 1] @ rows
    # cost[i, j]: the steps from ends[i] to ends[j + 1], all padded like the last of them.
    steps = ends[None, 1:] - ends[:-1, None]
    penalty = max(_WORTH_COMPILING / gain, 0.01 * (needs @ rows).sum())
    cost = np.where(steps > 0, steps * tokens + penalty, np.inf)

    best, cuts = cost[0], [[end] for end in range(len(cost))]
    for _ in range(most - 1):
        totals = np.concatenate([[0], best[:-1]])[:, None] + cost
        starts = totals.argmin(0)
        best = totals.min(0)
        cuts = [[*(cuts[start - 1] if start else []), end] for end, start in enumerate(starts)]
    return np.unique(needs[ends[1:][cuts[-1]] - 1], axis=0)
