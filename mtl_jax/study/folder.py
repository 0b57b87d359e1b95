"""A study folder: its plan in `study.json`, one run folder per arm and seed, and the linear baselines."""

import dataclasses
import functools
import os

from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Fingerprints
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcomes, read_outcomes
from mtl_jax.evaluation.results import Results
from mtl_jax.experiment.resume import config_differences, data_differences
from mtl_jax.runs.faults import damaged
from mtl_jax.runs.files import PREDICTIONS, RESULTS, STUDY
from mtl_jax.runs.folder import Folder, refuse_newer
from mtl_jax.runs.logs import METRICS, Line, read_lines
from mtl_jax.runs.migrations.json_files import stored_config
from mtl_jax.runs.storage import Store, open_store
from mtl_jax.study.plan import ROWS, Arm
from mtl_jax.study.trials import TrialLog
from mtl_jax.tasks import Task

FORMAT_VERSION = 2
SUMMARY, FAILURES = "summary.json", "failures"


@dataclasses.dataclass(frozen=True)
class Scores:
    """A folder with results and predictions: a finished run, or a linear baseline."""

    store: Store

    @property
    def finished(self) -> bool:
        return self.store.exists(RESULTS) and self.store.exists(PREDICTIONS)

    @functools.cached_property
    def results(self) -> Results:
        return Results.read(self.store)

    @functools.cached_property
    def outcomes(self) -> Outcomes:
        return read_outcomes(self.store)


class Run(Scores):
    """A run folder, read only through its compact scores, so that its texts and checkpoints may be gone."""

    @functools.cached_property
    def config(self) -> Config:
        return Folder(self.store).config()

    @functools.cached_property
    def tasks(self) -> dict[str, Task]:
        return Folder(self.store).served_tasks()

    @property
    def main(self) -> list[str]:
        """The names of the tasks that are not auxiliary."""
        return [name for name, task in self.tasks.items() if not task.auxiliary]

    def peak(self, task: str) -> float:
        """Returns a task's best dev score at any checkpoint.

        Tasks that train alone each pick their best checkpoint, and tasks that share must agree on one. So
        the chosen checkpoints' scores would flatter training alone, where the peaks treat both alike.
        """
        metric = self.tasks[task].metric
        logged = (line[key] for line in self.lines if (key := f"dev/{task}/{metric}") in line)
        return max([self.results.scores["dev"][task][metric], *logged])

    @functools.cached_property
    def lines(self) -> list[Line]:
        """The lines of the run's `metrics.jsonl`."""
        try:
            return read_lines(self.store)
        except ValueError as error:
            raise damaged(self.store / METRICS, error) from None


@dataclasses.dataclass(frozen=True)
class Study:
    """A study's folder and its plan: the config and data that all runs have in common, and the arms."""

    store: Store
    config: Config  # See `common_config`.
    data: Fingerprints  # Of the main tasks.
    auto_vectors: str | None  # What `model.vectors=auto` stood for, if any arm asked.
    arms: dict[str, Arm]
    train_rows: dict[str, int] = dataclasses.field(default_factory=dict)  # By task, before any sampling.

    @classmethod
    def find(cls, location: str | os.PathLike[str] | Store) -> "Study | None":
        """Returns the study at `location`, or None if that folder holds none."""
        store = open_store(location)
        if STUDY not in store.names():
            return None
        saved = store.read_json(STUDY)
        if not isinstance(saved, dict) or saved.get("holds") != "study":
            return None
        refuse_newer(store, saved["format_version"], FORMAT_VERSION)
        arms = {
            name: Arm(name, stored_config(arm["config"]), arm["baseline"], tuple(arm["seeds"]))
            for name, arm in saved["methods"].items()
        }
        config, sizes = stored_config(saved["config"]), saved.get("train_rows", {})
        return cls(store, config, saved["data"], saved["auto_vectors"], arms, sizes)

    def write(self) -> None:
        methods = {
            name: {"baseline": arm.baseline, "seeds": arm.seeds, "config": arm.config.model_dump(mode="json")}
            for name, arm in self.arms.items()
        }
        header = {"format_version": FORMAT_VERSION, "holds": "study", "auto_vectors": self.auto_vectors}
        plan = {"data": self.data, "config": self.config.model_dump(mode="json"), "methods": methods}
        self.store.write_json(STUDY, header | plan | {"train_rows": self.train_rows})

    def extended(self, new: "Study") -> "Study":
        """Returns the study with the arms and seeds of `new` added. Raises unless they agree on all else."""
        self._refuse("config", config_differences(self.config, new.config))
        if (was := _tuning(self.config)) != (now := _tuning(new.config)):
            self._refuse("tuning", [f"it was {was}, and is now {now}"])
        self._refuse("data", data_differences(self.data, new.data))
        arms = dict(self.arms)
        for name, arm in new.arms.items():
            old = arms.get(name, arm)
            self._refuse(f"method {name}", config_differences(_any_seed(old.config), _any_seed(arm.config)))
            arms[name] = dataclasses.replace(arm, seeds=tuple(sorted({*old.seeds, *arm.seeds})))
        return dataclasses.replace(new, arms=arms)

    @property
    def name(self) -> str:
        return self.store.root.name

    @functools.cached_property
    def tuning(self) -> dict[str, TrialLog]:
        """The trials of each arm whose settings have been chosen, as they stood when first asked for."""
        arms = self.arms if self.config.study.tune else {}
        return {
            name: log for name, arm in arms.items() if (log := TrialLog.open(self.store, arm.stem)).config
        }

    def config_of(self, arm: Arm, seed: int) -> Config:
        """Returns the config of one run, with any settings that tuning chose."""
        chosen = self.tuning[arm.name].config if arm.name in self.tuning else None
        return override(chosen or arm.config, {"seed": seed})

    def run(self, arm: Arm, seed: int) -> Run:
        return Run(self.store / arm.folder(seed))

    def linear_fits(self, method: str) -> dict[str, tuple[int | None, dict[int, Scores]]]:
        """Returns a linear baseline's planned fits by name, each with its rows and its folder by seed.

        A fit to all rows is the same under any seed. One to a sample is repeated on each seed's sample.
        """
        fits: dict[str, tuple[int | None, dict[int, Scores]]] = {}
        for arm in self.arms.values():
            name = f"{method},{ROWS}={arm.rows}" if arm.rows else method
            folders = {seed: f"{name}-seed{seed}" for seed in arm.seeds} if arm.rows else {0: name}
            by_seed = fits.setdefault(name, (arm.rows, {}))[1]
            by_seed |= {seed: Scores(self.store / folder) for seed, folder in folders.items()}
        return {name: fit for name, fit in fits.items() if name not in self.arms}

    @functools.cached_property
    def finished(self) -> dict[str, dict[int, Run]]:
        """The finished runs by arm and seed, as they stood when first asked for.

        Users copy run folders in from other machines, so each is checked against the plan.
        """
        runs: dict[str, dict[int, Run]] = {}
        baselines = [arm.baseline for arm in self.arms.values()]
        # Each baseline has its methods after it, however late they joined the study.
        for arm in sorted(self.arms.values(), key=lambda arm: baselines.index(arm.baseline)):
            for seed in arm.seeds:
                if (run := self.run(arm, seed)).finished:
                    differences = config_differences(self.config_of(arm, seed), run.config)
                    fingerprints = Folder(run.store).fingerprints()  # Of its auxiliary tasks too.
                    theirs = {name: fingerprints.get(name, {}) for name in self.data}
                    if arm.rows:  # Its training rows are a sample.
                        theirs = {name: theirs[name] | {"train": self.data[name]["train"]} for name in theirs}
                    differences += data_differences(self.data, theirs)
                    if differences:
                        raise UserError(
                            f"{run.store} is not this study's run: {'; '.join(differences[:5])}. "
                            f"Move it away, and run `mtl-jax compare` again."
                        )
                    runs.setdefault(arm.name, {})[seed] = run
        return runs

    def failure(self, arm: Arm, seed: int) -> str | None:
        """Returns the error that this run last failed with, or None."""
        name = _failure_file(arm, seed)
        return self.store.read(name).decode(errors="replace") if self.store.exists(name) else None

    def record_failure(self, arm: Arm, seed: int, text: str | None) -> None:
        """Saves a run's error, or clears it if `text` is None. It lies outside the run's folder."""
        if text is not None:
            self.store.write(_failure_file(arm, seed), text + "\n")
        elif self.store.exists(_failure_file(arm, seed)):
            self.store.delete(_failure_file(arm, seed))

    def _refuse(self, what: str, differences: list[str]) -> None:
        if differences:
            listed = "".join(f"\n  {difference}" for difference in differences[:12])
            raise UserError(
                f"{self.store} holds a study whose {what} differed:{listed}\n"
                f"Undo the change, or choose another --workdir. Only methods and seeds may be added."
            )


def _tuning(config: Config) -> str:
    """Returns the flags that stand for a config's tuning."""
    study = config.study
    spaces = {
        key: space if isinstance(space, str) else ",".join(map(str, space))
        for key, space in study.tune.items()
    }
    flags = [f"--tune {key}={space}" for key, space in spaces.items()]
    return " ".join([*flags, f"--trials {study.trials}"] if flags and study.trials else flags) or "none"


def _any_seed(config: Config) -> Config:
    return override(config, {"seed": 0})


def _failure_file(arm: Arm, seed: int) -> str:
    return f"{FAILURES}/{arm.folder(seed)}.txt"
