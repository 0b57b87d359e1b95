"""Makes the answers of label columns agree, where one of them determines the others."""

from collections.abc import Mapping

import numpy as np

from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task


def family_of(name: str, tasks: Mapping[str, Task]) -> list[str]:
    """Returns the tasks that are answered together with this one, the finest first. Most stand alone."""
    finest = follows[0] if (follows := tasks[name].follows) else name
    if finest not in tasks:
        return [name]
    coarser = [
        task.name
        for task in tasks.values()
        if task.follows
        and task.follows[0] == finest
        and set(dict(task.follows[1])) >= set(tasks[finest].labels)
    ]
    return [finest, *coarser] if name in (finest, *coarser) else [name]


def consistent(family: list[Task], predictions: Mapping[str, Predictions]) -> dict[str, Predictions]:
    """Returns a family's predictions on the same rows, from the product of all its members' probabilities."""
    finest, *coarser = family
    if not coarser:
        return {finest.name: predictions[finest.name]}
    joint, parents = np.array(predictions[finest.name].probabilities, float), {}
    for task in coarser:
        assert task.follows
        parent_of, numbers = dict(task.follows[1]), {label: at for at, label in enumerate(task.labels)}
        parents[task.name] = np.array([numbers[parent_of[label]] for label in finest.labels])
        joint *= np.asarray(predictions[task.name].probabilities)[:, parents[task.name]] + 1e-30
    joint /= joint.sum(1, keepdims=True)
    agreed = {finest.name: Predictions(joint.argmax(1), joint.astype(np.float32))}
    for task in coarser:
        sums = joint @ np.eye(len(task.labels))[parents[task.name]]
        chosen = parents[task.name][joint.argmax(1)][:, None]
        # Many unlikely classes may add up to more than the chosen one's, which must stay the likeliest.
        ceiling = np.take_along_axis(sums, chosen, 1) * np.where(
            np.arange(len(task.labels)) == chosen, 1, 0.999
        )
        capped = np.minimum(sums, ceiling)
        agreed[task.name] = Predictions(
            chosen[:, 0], (capped / capped.sum(1, keepdims=True)).astype(np.float32)
        )
    return agreed
