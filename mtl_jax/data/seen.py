"""The record of which texts a model has trained on, been tuned on, and been tested on."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from mtl_jax.data.examples import TaskData, role_of

ROLES = ("train", "dev", "test")


def union(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the distinct keys of all the arrays, ascending."""
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *arrays]))


@dataclasses.dataclass(frozen=True, eq=False)
class SeenTexts:
    """Texts as their `text_keys`, each under the first role of train, dev and test that it has had."""

    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray

    @classmethod
    def from_keys(
        cls, train: Iterable[np.ndarray] = (), dev: Iterable[np.ndarray] = (), test: Iterable[np.ndarray] = ()
    ) -> "SeenTexts":
        """Returns the record of these arrays of keys. A key that has several roles keeps only the first."""
        trained = union(train)
        tuned = np.setdiff1d(union(dev), trained, assume_unique=True)
        return cls(trained, tuned, np.setdiff1d(union(test), union([trained, tuned]), assume_unique=True))

    @classmethod
    def of(cls, tasks: Iterable[TaskData]) -> "SeenTexts":
        """Returns the texts of these tasks' splits."""
        splits = [(role_of(split), keys) for task in tasks for split, keys in task.keys.items()]
        return cls.from_keys(*([keys for role, keys in splits if role == wanted] for wanted in ROLES))

    def __or__(self, other: "SeenTexts") -> "SeenTexts":
        return SeenTexts.from_keys(*((getattr(self, role), getattr(other, role)) for role in ROLES))

    def with_dev_trained_on(self) -> "SeenTexts":
        """Returns the record of a model that was fitted to its dev rows too."""
        return SeenTexts.from_keys([self.train, self.dev], [], [self.test])

    def barred_from(self, role: str) -> np.ndarray:
        """Returns the keys on which a `dev` or a `test` score would be too high."""
        return self.train if role == "dev" else union([self.train, self.dev])


NOTHING_SEEN = SeenTexts.from_keys()
