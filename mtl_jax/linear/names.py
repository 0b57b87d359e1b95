"""Tests whether the labels' names mean what their rows do, so that made-up names do no harm."""

import numpy as np
from scipy import sparse, stats

from mtl_jax.kinds import kind_of
from mtl_jax.linear.fitting import Part

_ROWS_READ = 2000
_STANDARD_ERRORS = 3.0


def names_agree(names: Part, train: Part) -> bool:
    """Returns whether the training rows lie nearer to their own labels' names than to the others.

    The evidence is counted by label, since a name that is close by chance is so for all of its rows. So a
    task with very few labels never passes, and it has little to gain.
    """
    from sklearn.preprocessing import normalize

    kind, step = kind_of(train.task), len(train.examples) // _ROWS_READ + 1
    named = list(kind.classes(names.examples.labels or ()))
    cosines = normalize(train.inputs[::step]) @ normalize(names.inputs).T
    cosines = cosines.toarray() if sparse.issparse(cosines) else cosines  # [rows, names]
    present = [set(kind.classes([label])) for label in (train.examples.labels or ())[::step]]
    has = np.array([[name in labels for name in named] for labels in present])
    if not (seen := has.any(0)).any():
        return False
    # For each name, where its own rows stand among all rows: 0.5 by chance, and 1 if they are the nearest.
    ranks = (stats.rankdata(cosines, axis=0) - 0.5) / len(cosines)
    standing = (ranks * has).sum(0)[seen] / has.sum(0)[seen]
    return bool(standing.mean() - 0.5 > _STANDARD_ERRORS * (12 * len(standing)) ** -0.5)
