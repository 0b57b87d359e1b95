"""A config's tasks with their examples."""

import dataclasses
import functools

from mtl_jax.config import Config
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.loading import load_tasks
from mtl_jax.errors import UserError
from mtl_jax.runs.folder import Fingerprints
from mtl_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Corpus:
    tasks: dict[str, Task]  # The main ones in the config's order, then the auxiliary ones.
    data: dict[str, TaskData]

    @classmethod
    def load(cls, config: Config) -> "Corpus":
        data = load_tasks(config)
        tasks = {
            name: describe_task(
                name, own, config.tasks.get(name) or config.tasks[own.source or name], config.options
            )
            for name, own in data.items()
        }
        for name, (task, own) in config.sharing.auxiliary_data(config, data).items():
            if name in tasks:
                raise UserError(f"Method {config.method} has an auxiliary task named {name}. Rename yours.")
            tasks[name], data[name] = task, own
        return cls(tasks, data)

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
