"""A run's `results.json`, as a dataclass. Nothing else reads or writes that file."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from mtl_jax.runs.files import RESULTS
from mtl_jax.runs.migrations.json_files import stored_results
from mtl_jax.runs.storage import Store

TaskScores = dict[str, dict[str, float]]  # By task and metric.


@dataclasses.dataclass(frozen=True)
class Diagnostic:
    """A warning that a task's model is of no use, or that its scores measure little."""

    task: str
    code: str  # Such as `constant_answer`. Programs go by this, and people by the message.
    message: str

    def __str__(self) -> str:
        return f"{self.task}: {self.message}"


@dataclasses.dataclass
class Results:
    """The scores of a finished run, and what is known about how it was trained."""

    scores: dict[str, TaskScores] = dataclasses.field(default_factory=dict)  # By split.
    calibration: dict[str, Any] = dataclasses.field(default_factory=dict)  # By task.
    majority: TaskScores = dataclasses.field(default_factory=dict)  # Of always giving the commonest answer.
    diagnostics: list[Diagnostic] | None = None  # None for a run of format 1, which was never checked.
    train: dict[str, Any] = dataclasses.field(default_factory=dict)  # Steps, seconds, sizes and devices.
    moved: dict[str, Any] | None = None  # After a warm start: each earlier task's score before and after.
    auto: dict[str, Any] | None = None  # What `auto` tried, and its reasons.
    group: dict[str, Any] | None = None  # The `groups` that `group` chose, and its `reasons`.

    @classmethod
    def from_json(cls, tree: Mapping[str, Any]) -> "Results":
        """Returns the results in the contents of any release's `results.json`."""
        scores = stored_results(tree)
        scores.pop("warnings", None)
        names = [field.name for field in dataclasses.fields(cls)]
        fields = {name: scores.pop(name) for name in names if name in scores}
        if "diagnostics" in fields:
            fields["diagnostics"] = [Diagnostic(**entry) for entry in fields["diagnostics"]]
        return cls(scores, **fields)

    @classmethod
    def read(cls, store: Store) -> "Results":
        return cls.from_json(store.read_json(RESULTS))

    def to_json(self) -> dict[str, Any]:
        """Returns the file's contents, in which `warnings` repeats the diagnostics as plain sentences."""
        tree = dataclasses.asdict(self)
        if self.diagnostics is not None:
            tree["warnings"] = list(map(str, self.diagnostics))
        return tree.pop("scores") | {key: value for key, value in tree.items() if value is not None}

    def figures(self) -> dict[str, Any]:
        """Returns what a tracker keeps as final scores. `dev` names curves, so here it is `best_dev`."""
        scores = {("best_dev" if split == "dev" else split): tasks for split, tasks in self.scores.items()}
        return scores | {"train": self.train}

    def write(self, store: Store) -> None:
        """Writes the file, which marks the run as finished."""
        store.write_json(RESULTS, self.to_json())

    def copy_task(self, name: str, source: "Results") -> None:
        """Takes over the scores and warnings that `source` has for one task."""
        for split, scores in source.scores.items():
            if name in scores:
                self.scores.setdefault(split, {})[name] = scores[name]
        for mine, theirs in ((self.calibration, source.calibration), (self.majority, source.majority)):
            if name in theirs:
                mine[name] = theirs[name]
        copied = [diagnostic for diagnostic in source.diagnostics or () if diagnostic.task == name]
        self.diagnostics = [*(self.diagnostics or ()), *copied]


def final_split(splits: Collection[str]) -> str:
    """Returns the split that a model is judged on: test, or dev if it has no test split."""
    return "test" if "test" in splits else "dev"
