"""Executors train a study's runs: in this process, in local workers, on Slurm or on Ray."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mtl_jax.errors import UserError, suggest

if TYPE_CHECKING:  # A worker imports this package before it is confined to its devices.
    from mtl_jax.runs.storage import Store
    from mtl_jax.study.executors.base import Executor

NAMES = ("local", "slurm", "ray")


def executor_for(
    name: str | None, study: "Store", jobs: int | None, devices: int | None, sbatch: Sequence[str] = ()
) -> "Executor":
    """Returns the executor that `compare`'s arguments of these names ask for."""
    if name is not None and name not in NAMES:
        raise UserError(f"There is no executor {name!r}. {suggest(str(name), NAMES)}")
    if sbatch and name != "slurm":
        raise UserError("--sbatch goes with --executor slurm.")
    if name == "slurm":
        from mtl_jax.study.executors.slurm import Slurm

        return Slurm(study, jobs, devices or 1, sbatch)
    if name == "ray":
        from mtl_jax.study.executors.ray import Ray

        return Ray(jobs, devices or 1)
    if name is None and jobs in (None, 1):
        from mtl_jax.study.executors.base import InProcess

        return InProcess(devices)
    from mtl_jax.study.executors.local import LocalWorkers

    return LocalWorkers(jobs, devices)
