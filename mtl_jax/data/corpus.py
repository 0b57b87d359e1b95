"""A config's tasks with their examples."""

import dataclasses
import functools
from collections.abc import Iterable

from mtl_jax.config import Config, TaskConfig
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.loading import load_tasks
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.runs.folder import Fingerprints
from mtl_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Corpus:
    tasks: dict[str, Task]  # The main ones in the config's order, then the auxiliary ones.
    data: dict[str, TaskData]

    @classmethod
    def load(cls, config: Config) -> "Corpus":
        data = load_tasks(config)
        entries = {name: own for each in (*config.earlier_tasks, config.tasks) for name, own in each.items()}
        tasks = {
            name: describe_task(name, own, entries.get(name) or entries[own.source or name], config.options)
            for name, own in data.items()
        }
        nothing_to_supervise = config.init_from and config.model.freeze == "shared"
        auxiliary = {} if nothing_to_supervise else config.sharing.auxiliary_data(config, data)
        for name, (task, own) in auxiliary.items():
            if name in tasks:
                raise UserError(f"Method {config.method} has an auxiliary task named {name}. Rename yours.")
            tasks[name], data[name] = task, own
        return cls(tasks, data)

    def only(self, names: Iterable[str]) -> "Corpus":
        tasks = {name: self.tasks[name] for name in names}
        return Corpus(tasks, {name: self.data[name] for name in tasks})

    def with_plain_heads(self) -> "Corpus":
        """For a linear model, which has no CRF."""
        tasks = dict(self.tasks)
        for name, task in self.tasks.items():
            if "head" in dict(task.options):
                plain = dataclasses.replace(
                    task, options=tuple(own for own in task.options if own[0] != "head")
                )
                labels = self.data[name].splits["train"].labels or ()
                tasks[name] = kind_of(plain).describe(plain, labels, TaskConfig())
        return self if tasks == self.tasks else Corpus(tasks, self.data)

    def split(self, split: str) -> dict[str, Examples]:
        return {name: own.splits[split] for name, own in self.data.items() if split in own.splits}

    @property
    def scored_splits(self) -> list[str]:
        return sorted({split for own in self.data.values() for split in own.splits} - {"train"})

    @functools.cached_property
    def fingerprints(self) -> Fingerprints:
        return {
            name: {split: fingerprint(examples) for split, examples in own.splits.items()}
            for name, own in self.data.items()
        }
