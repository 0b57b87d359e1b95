"""The tracker for MLflow, which finds its store by `MLFLOW_TRACKING_URI`."""

import os
import re
import time
from collections.abc import Mapping

from mtl_jax.tracking.base import PROJECT, Status, Subject, Tracker

_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_KEY, _LONGEST_VALUE = 250, 6000


class MlflowTracker(Tracker):
    """Keeps a record as a run of the experiment `MLFLOW_EXPERIMENT_NAME`."""

    def open(self, subject: Subject, record: str | None) -> str:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = MlflowClient()
        self._id = record or self._create(subject)
        self._client.update_run(self._id, "RUNNING")
        stored = self._client.get_run(self._id).data.params
        values = {_key(key): str(value)[:_LONGEST_VALUE] for key, value in subject.config.items()}
        new = [Param(key, value) for key, value in values.items() if key not in stored]
        # A parameter can never change, but a resumed run may have more epochs.
        changed = [
            RunTag(f"now.{key}", value) for key, value in values.items() if stored.get(key, value) != value
        ]
        self._client.log_batch(self._id, params=new, tags=changed)
        return self._id

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(
            self._id, [Metric(_key(key), value, now, step) for key, value in metrics.items()]
        )
        self._step = step

    def summarise(self, scores: Mapping[str, float]) -> None:
        self.log(getattr(self, "_step", 0), scores)

    def close(self, status: Status) -> None:
        self._client.set_terminated(self._id, _STATUSES[status])

    def _create(self, subject: Subject) -> str:
        from mlflow.exceptions import MlflowException

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        if self._client.get_experiment_by_name(name) is None:
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run of the study was faster.
                    raise
        experiment = self._client.get_experiment_by_name(name)
        assert experiment is not None
        tags = {"folder": subject.location} | ({"study": subject.group} if subject.group else {})
        return self._client.create_run(experiment.experiment_id, tags=tags, run_name=subject.name).info.run_id


def _key(name: str) -> str:
    """Returns a name in the characters that MLflow allows. A task may have any name."""
    return re.sub(r"[^\w./ -]|(?<=/)[./]", "_", name)[:_LONGEST_KEY]
