"""The interface of a tracker."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

PROJECT = "mtl_jax"  # Unless the tracker's own variable names another.
Status = Literal["finished", "stopped", "failed"]


@dataclasses.dataclass(frozen=True)
class Subject:
    """What a tracker keeps a record of: a run, a search or a study."""

    name: str
    group: str | None  # The study that it belongs to.
    location: str  # Its folder.
    config: Mapping[str, Any]  # By dotted key.


class Tracker:
    """One record in an experiment tracker. One thread calls the methods, in this order."""

    def open(self, subject: Subject, record: str | None) -> str:
        """Goes on in the `record` that an earlier call returned, or begins one. Returns its id."""
        raise NotImplementedError

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Adds a point to each of these curves."""
        raise NotImplementedError

    def summarise(self, scores: Mapping[str, float]) -> None:
        """Stores the final scores."""
        raise NotImplementedError

    def close(self, status: Status) -> None:
        """Marks the record as ended."""
        raise NotImplementedError
