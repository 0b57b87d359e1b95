"""The tracker for Weights & Biases, which takes its settings from the `WANDB_` variables."""

import os
import uuid
from collections.abc import Mapping

from mtl_jax.tracking.base import PROJECT, Status, Subject, Tracker


class WandbTracker(Tracker):
    """Keeps a record as a run of the project `WANDB_PROJECT`."""

    def open(self, subject: Subject, record: str | None) -> str:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            id=record or uuid.uuid4().hex,
            name=subject.name,
            group=subject.group,
            resume="allow",
            reinit="create_new",  # The user's program may have a run of its own.
            # The console may quote users' texts, and their code and command line are not ours to send.
            settings=wandb.Settings(
                console="off", save_code=False, disable_git=True, x_disable_meta=True, quiet=True
            ),
        )
        self._run.config.update({**subject.config, "folder": subject.location}, allow_val_change=True)
        # W&B's own counter drops a step that it has seen, as after a resume from an earlier checkpoint.
        self._run.define_metric("*", step_metric="step")
        return self._run.id

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({**metrics, "step": step})

    def summarise(self, scores: Mapping[str, float]) -> None:
        self._run.summary.update(dict(scores))

    def close(self, status: Status) -> None:
        if status == "stopped":
            self._run.mark_preempting()
        self._run.finish(exit_code=int(status != "finished"))
