"""A config's tasks with their examples."""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData, role_of
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.hierarchy import with_hierarchies
from mtl_jax.data.identity import shuffled, text_keys
from mtl_jax.data.loading import load_tasks
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts
from mtl_jax.data.shared_heads import shared_heads
from mtl_jax.errors import UserError, suggest
from mtl_jax.system.heartbeat import doing
from mtl_jax.tasks import Task

Fingerprints = dict[str, dict[str, str]]  # By task and split.


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Each task's description and its train, dev and test examples.

    >>> corpus = Corpus.load(Config(tasks={"books": {"dataset": "synthetic/books"}}))
    >>> corpus.tasks["books"].labels, len(corpus.split("test")["books"])
    (('negative', 'positive'), 200)
    """

    tasks: dict[str, Task]  # The main ones in the config's order, then any auxiliary ones.
    data: dict[str, TaskData]
    seen_before: SeenTexts = NOTHING_SEEN  # By the earlier run and the teacher, which the splits respect.

    @classmethod
    def load(cls, config: Config, seen_before: SeenTexts = NOTHING_SEEN) -> "Corpus":
        """Reads and splits the config's main tasks. No text in `seen_before` is held out for scoring."""
        with doing("reading the data"):
            data = load_tasks(config, seen_before)
        entries = {
            name: entry for run in (*config.earlier_tasks, config.tasks) for name, entry in run.items()
        }
        settings = {name: entries.get(name) or entries[task.source or name] for name, task in data.items()}
        heads = shared_heads(data, settings)
        tasks = {
            name: describe_task(name, data[name], settings[name], config, heads.get(name)) for name in data
        }
        tasks = with_hierarchies(tasks, data) if config.model.consistent_labels else tasks
        return cls(tasks, data, seen_before).sampled(config)

    def sampled(self, config: Config) -> "Corpus":
        """Applies `data.train_rows`. The tasks keep all their labels, so that all samples are scored alike.

        Rows are drawn by their texts. So a larger sample holds a smaller one, and the columns of one file
        keep the same rows.
        """
        if not (most := config.data.train_rows):
            return self
        if unknown := [name for name in config.data.sampled_tasks if name not in self.tasks]:
            raise UserError(f"data.sampled_tasks names {unknown[0]!r}. {suggest(unknown[0], self.tasks)}")
        data = dict(self.data)
        for name in config.data.sampled_tasks or [n for n, task in self.tasks.items() if task.kind != "mlm"]:
            train = data[name].splits["train"]
            # The split's seed has ranked these keys already.
            ranks = shuffled(shuffled(text_keys(train), config.seed), config.seed)
            sample = train.take(np.sort(np.argsort(ranks, kind="stable")[:most]))
            data[name] = dataclasses.replace(data[name], splits=data[name].splits | {"train": sample})
        return dataclasses.replace(self, data=data)

    def only(self, names: Iterable[str]) -> "Corpus":
        """Returns the corpus of the named tasks alone, with the same splits."""
        tasks = {name: self.tasks[name] for name in names}
        return Corpus(tasks, {name: self.data[name] for name in tasks}, self.seen_before)

    def with_splits(self, *kept: str) -> "Corpus":
        """Returns the same tasks with only these splits."""
        data = {
            name: dataclasses.replace(task, splits={split: task.splits[split] for split in kept})
            for name, task in self.data.items()
        }
        return dataclasses.replace(self, data=data)

    def rows(self, role: str) -> int:
        """Returns the number of `train`, `dev` or `test` rows, counted once for all columns of a file."""
        counts = {
            data.source or name: sum(
                len(part) for split, part in data.splits.items() if role_of(split) == role
            )
            for name, data in self.data.items()
        }
        return sum(counts.values())

    def split(self, split: str) -> dict[str, Examples]:
        """Returns one split's examples, by the name of each task that has it."""
        return {name: task.splits[split] for name, task in self.data.items() if split in task.splits}

    @functools.cached_property
    def fingerprints(self) -> Fingerprints:
        """The checksum of each task's splits, by which a resumed run recognises its data."""
        return {
            name: {split: fingerprint(examples) for split, examples in task.splits.items()}
            for name, task in self.data.items()
        }
