"""The record of one arm's tuning. Each arm has a file, so that several machines can tune one study."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from mtl_jax.config import Config
from mtl_jax.runs.migrations.json_files import stored_config
from mtl_jax.runs.storage import Store

TUNING = "tuning"


@dataclasses.dataclass(eq=False)
class Trial:
    """One setting that is tried. Once it has ended, it has a mean dev score or an error."""

    values: dict[str, Any]  # By config key.
    dev: float | None = None
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.dev is not None or self.error is not None


@dataclasses.dataclass
class TrialLog:
    """An arm's trials in `tuning/ARM.json` and, once all have ended, the config that was chosen."""

    store: Store
    stem: str
    trials: list[Trial] = dataclasses.field(default_factory=list)
    config: Config | None = None
    edges: dict[str, str] = dataclasses.field(default_factory=dict)  # See `Space.edges`.

    @classmethod
    def open(cls, study: Store, stem: str) -> "TrialLog":
        store = study / TUNING
        if not store.exists(f"{stem}.json"):
            return cls(store, stem)
        saved = store.read_json(f"{stem}.json")
        trials = [Trial(**trial) for trial in saved["trials"]]
        return cls(store, stem, trials, saved["config"] and stored_config(saved["config"]), saved["edges"])

    @property
    def best(self) -> Trial | None:
        """The best trial on dev. Of equals, the first."""
        scored = [trial for trial in self.trials if trial.dev is not None]
        return max(scored, key=lambda trial: trial.dev or 0.0, default=None)

    def folder_of(self, trial: Trial, seed: int) -> Store:
        return self.store / f"{self.stem}-trial{self.trials.index(trial)}-seed{seed}"

    def write(self) -> None:
        config = self.config and self.config.model_dump(mode="json")
        saved = {"trials": list(map(vars, self.trials)), "edges": self.edges, "config": config}
        self.store.write_json(f"{self.stem}.json", saved)


def listed(values: Mapping[str, Any]) -> str:
    """Returns settings as `--set` takes them."""
    return ", ".join(f"{key}={value}" for key, value in values.items())
