"""What a study will train, as far as that is known before any data are read."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import flatten, with_values
from mtl_jax.errors import UserError, require
from mtl_jax.experiment.resume import with_stored_values
from mtl_jax.methods import PER_TASK, POOLED
from mtl_jax.study.folder import Study
from mtl_jax.study.plan import Arm, common_config, plan_arms
from mtl_jax.study.spaces import Space
from mtl_jax.study.tuning import spaces_of

PlannedRun = tuple[str, int]  # An arm's name, and a seed.


def with_study_keys(
    config: Config,
    methods: Sequence[str] | None,
    seeds: int | None,
    tune: Mapping[str, Any] | None,
    trials: int | None,
    rows: Sequence[int | str] | None = None,
) -> Config:
    """Returns the config with each of these as its `study` key of that name, unless it is None."""
    require(seeds, numbers.Integral | None, "seeds takes how many to train")
    require(tune, Mapping | None, "tune takes lists of values or ranges by config key")
    if seeds is not None and seeds < 1:
        raise UserError(f"--seeds takes how many seeds to train, 1 or more, not {seeds}.")
    if methods is not None and not methods:
        raise UserError("--methods is empty. Name one or more, such as hard,ABC.")
    given: dict[str, Any] = {
        "methods": [methods] if isinstance(methods, str) else methods,
        "seeds": seeds and int(seeds),
    }
    given |= {"tune": tune, "trials": trials, "rows": rows}
    return override(config, {f"study.{key}": value for key, value in given.items() if value is not None})


@dataclasses.dataclass(frozen=True)
class Outline:
    """A study's arms, whose configs still lack their defaults, and what each of them tunes."""

    config: Config
    arms: dict[str, Arm]
    spaces: dict[str, Space]  # By arm.

    @classmethod
    def of(
        cls, config: Config, grid: Mapping[str, Sequence[Any]] | None = None, before: Study | None = None
    ) -> "Outline":
        """Returns the outline of the config's `study`, which may go on from the one `before`."""
        require(grid, Mapping | None, "grid takes lists of values by config key")
        config = _continuing(config, before.config) if before else config
        settings = config.study
        if settings.trials and not settings.tune:
            raise UserError("--trials goes with --tune KEY=LOW:HIGH.")
        arms = plan_arms(config, settings.methods or None, settings.seeds, grid or {})
        if taken := arms.keys() & {PER_TASK, POOLED}:
            raise UserError(f"The variant {taken.pop()} has the name of a linear baseline. Rename it.")
        return cls(config, arms, spaces_of(arms, settings))

    @property
    def description(self) -> str:
        """A sentence with the number of runs."""
        seeds, trials = self.config.study.seeds, sum(space.trials for space in self.spaces.values())
        parts = f"{len(self.arms)} methods and baselines × {seeds} seed{'s' if seeds > 1 else ''}"
        if trials:
            parts += f", after {trials} trials on each seed"
        return f"The study has {(len(self.arms) + trials) * seeds} runs: {parts}."

    def share(self, index: int, shards: int) -> list[PlannedRun]:
        """Returns the runs of one of several machines. An arm that is tuned stays on one of them."""
        if not 0 <= index < shards:
            raise UserError(f"--shard takes I/N with I from 0 to N - 1, not {index}/{shards}.")
        # Seed by seed, so that a study cut short has something on every method.
        runs = [(name, seed) for seed in next(iter(self.arms.values())).seeds for name in self.arms]
        units: Sequence[Any] = list(self.arms) if self.spaces else runs
        if shards > len(units):
            what = "methods to tune" if self.spaces else "runs"
            raise UserError(f"The study has {len(units)} {what}, too few for {shards} shards.")
        part = units[index * len(units) // shards : (index + 1) * len(units) // shards]
        return [run for run in runs if run[0] in part] if self.spaces else list(part)


def _continuing(config: Config, stored: Config) -> Config:
    """Returns `config` with the study's value for each key that it leaves to another default."""
    filled, usual = flatten(with_stored_values(config, stored)), flatten(common_config(config))
    given = flatten(config)
    differing = {key: value for key, value in filled.items() if value not in (usual[key], given[key])}
    return with_values(config, {key: differing[key] for key in differing.keys() - {"method", "seed"}})
