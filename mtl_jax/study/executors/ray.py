"""The executor for a Ray cluster: one task for each run, on a core, a GPU or a TPU chip."""

import importlib.util
import logging
import os
from collections.abc import Sequence
from typing import Any

from mtl_jax.errors import Interrupted, UserError
from mtl_jax.study.executors.base import STOPPED, Executor, Failure, Job, Listener
from mtl_jax.system.devices import DeviceRequest
from mtl_jax.system.runtime import configure_for
from mtl_jax.system.signals import stop_requests

_SECONDS_TO_SAVE = 120
# The variables that the workers get from this process. No credential is among them.
_PASSED_ON = (
    *("MTL_JAX_DATA", "MTL_JAX_OFFLINE", "MTL_JAX_BFLOAT16", "MLFLOW_EXPERIMENT_NAME"),
    *("WANDB_MODE", "WANDB_PROJECT", "WANDB_ENTITY"),
)


class Ray(Executor):
    """Trains jobs on the cluster at `RAY_ADDRESS`, or on the one that this machine is part of.

    Every node must have mtl_jax, and see the data and the study under the same paths.

    Args:
        most: How many jobs may run at a time. By default as many as fit.
        devices: How many TPU chips each job gets, or without any how many GPUs, or else how many cores.
    """

    def __init__(self, most: int | None, devices: int) -> None:
        if importlib.util.find_spec("ray") is None:
            raise UserError('Ray is not installed. In a clone of mtl_jax, run: pip install ".[ray]"')
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        if not ray.is_initialized():
            try:
                ray.init(
                    os.environ.get("RAY_ADDRESS", "auto"), log_to_driver=False, logging_level=logging.ERROR
                )
            except ray.exceptions.AuthenticationError as error:
                raise UserError(f"The Ray cluster refused this process. {error}") from None
            except ConnectionError:
                raise UserError(
                    "No Ray cluster was found. Start one with `ray start --head --disable-usage-stats`, or "
                    "set RAY_ADDRESS."
                ) from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resource = next((name for name in ("TPU", "GPU") if any(name in node for node in nodes)), "CPU")
        if not (fitting := sum(int(node.get(resource, 0)) // devices for node in nodes)):
            raise UserError(f"No node of the Ray cluster has {devices} × {resource}. Lower --devices.")
        self.devices, self.slots, self._most = DeviceRequest(resource.lower(), devices), most or fitting, most
        needs: dict[str, Any] = {
            "CPU": {"num_cpus": devices},
            "GPU": {"num_gpus": devices},
            "TPU": {"resources": {"TPU": devices}},
        }
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        # JAX keeps the devices that it first saw, so a process serves one job.
        options: dict[str, Any] = {"max_calls": 1, "max_retries": 0, "runtime_env": {"env_vars": variables}}
        self._task = ray.remote(**options, **needs[resource])(_train)

    def train(self, jobs: Sequence[Job], listener: Listener) -> None:
        import ray

        waiting, running = list(jobs), dict[Any, Job]()
        with stop_requests() as stop:
            try:
                while waiting or running:
                    # All are submitted if there is no limit, so that a cluster that can grow sees the demand.
                    while waiting and len(running) < (self._most or len(jobs)):
                        job = waiting.pop(0)
                        running[self._task.remote(job.to_json(), self.devices)] = job
                        listener.began(job)
                    for task in ray.wait(list(running), timeout=0.5)[0]:
                        listener.ended(running.pop(task), _outcome(task))
                    if stop.signal_number:
                        raise Interrupted(STOPPED, stop.signal_number)
            finally:
                for task in running:
                    ray.cancel(task)  # As Ctrl-C, on which a run saves.
                if running:
                    ray.wait(list(running), num_returns=len(running), timeout=_SECONDS_TO_SAVE)


def _train(job: str, devices: DeviceRequest) -> Failure | None:
    logging.getLogger("mtl_jax").addHandler(logging.StreamHandler())
    logging.getLogger("mtl_jax").setLevel(logging.INFO)
    configure_for(devices.platform, devices.count)
    try:
        return Job.from_json(job).run(devices.count)
    except Interrupted:  # As when its node is drained.
        return Failure("Its Ray worker was told to stop.", 1, cause="lost")


def _outcome(task: Any) -> Failure | None:
    import ray

    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        return Failure(repr(error.cause), None, str(error))
    except ray.exceptions.RayError as error:
        return Failure(f"Its Ray worker was lost ({type(error).__name__}).", 1, str(error), "lost")
