"""Which tasks a run trains together, and which it then fine-tunes."""

from collections.abc import Mapping, Sequence

from mtl_jax.config import Config
from mtl_jax.errors import UserError, suggest
from mtl_jax.tasks import Task


def source_tasks(config: Config, tasks: Mapping[str, Task]) -> list[str]:
    """Returns the main tasks of the joint or meta stage."""
    return _picked(config.train.source_tasks, tasks)


def fine_tuned_tasks(config: Config, tasks: Mapping[str, Task]) -> list[str]:
    """Returns the tasks that are fine-tuned afterwards, each in a model of its own."""
    return _picked(config.train.fine_tune_tasks, tasks) if config.train.fine_tune_epochs else []


def check_stage_tasks(config: Config, tasks: Mapping[str, Task]) -> None:
    """Refuses a stage's task that does not exist, and a main task that no stage would train."""
    main = _picked((), tasks)
    for key in ("source_tasks", "fine_tune_tasks"):
        for name in getattr(config.train, key):
            if name not in main:
                raise UserError(f"train.{key}: there is no main task {name!r}. {suggest(name, main)}")
    trained = {*source_tasks(config, tasks), *fine_tuned_tasks(config, tasks)}
    if left := [name for name in main if name not in trained]:
        cure = "to train.fine_tune_tasks" if config.train.fine_tune_epochs else "set train.fine_tune_epochs"
        raise UserError(f"No stage would train {', '.join(left)}. Add to train.source_tasks, or {cure}.")


def _picked(names: Sequence[str], tasks: Mapping[str, Task]) -> list[str]:
    """Returns the main tasks among `names`, in the tasks' order. No names stand for all."""
    return [name for name, task in tasks.items() if not task.auxiliary and (not names or name in names)]
