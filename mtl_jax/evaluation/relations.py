"""`relations.json`: an adaptive method's activations, and the distances between its tasks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mtl_jax.data.tokens.rows import Rows

MOST_DISTANCES = 4_000_000  # Their number grows with the square of the tasks'. So many take 50 MB.


def describe(tasks: list[str], tables: Mapping[str, np.ndarray], rows: Iterable[Rows]) -> dict[str, Any]:
    """Returns the contents of `relations.json`.

    `tables` are `Method.relations`, with alpha in the order of `tasks`. `rows` are those tasks' training
    rows.
    """
    alpha, beta, metric = (np.asarray(tables[name], float) for name in ("alpha", "beta", "metric"))
    blocks, positions = beta.shape[:2]
    weights = np.mean([_position_weights(task_rows, positions) for task_rows in rows], axis=0)
    arrays = {"alpha": alpha, "beta": beta, "reach": weights}
    if blocks * positions * len(tasks) ** 2 <= MOST_DISTANCES:
        arrays["distance"] = _distances(alpha, metric)
    else:
        arrays["metric"] = metric
    return {"tasks": tasks} | {name: array.round(8).tolist() for name, array in arrays.items()}


def distances_at(relations: Mapping[str, Any], block: int, position: int) -> np.ndarray:
    """Returns the distances [tasks, tasks] at one block and position, whether the file lists them or not."""
    if "distance" in relations:
        return np.array(relations["distance"][block][position])
    return _distances(*(np.array(relations[name][block][position]) for name in ("alpha", "metric")))


def _distances(alpha: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Returns [..., T, T] from alpha [..., T, M] and metric [..., M, M], as `task_distances` in NumPy."""
    alpha = alpha - alpha[..., :1, :]
    products = alpha @ metric @ alpha.mT
    squares = products.diagonal(0, -2, -1)
    return np.maximum(squares[..., :, None] + squares[..., None, :] - (products + products.mT), 0)


def _position_weights(rows: Rows, positions: int) -> np.ndarray:
    """Returns each position's weight [positions] in a mean over a text's tokens, and then over the texts."""
    lengths = np.maximum(rows.lengths.sum(1), 1)
    weights = np.bincount(lengths - 1, 1 / lengths, positions)[::-1].cumsum()[::-1] / len(lengths)
    later = weights[positions - 1 :].sum()  # The last row serves them all.
    return np.append(weights[: positions - 1], later)
