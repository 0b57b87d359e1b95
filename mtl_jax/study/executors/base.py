"""The interface of an executor, the job that it is given, and the executor that needs no other process."""

import dataclasses
import json
import os
import traceback
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, Protocol

from mtl_jax.config import Config, override
from mtl_jax.config.loading import import_modules
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import ModelError, UserError
from mtl_jax.experiment.fitter import Options
from mtl_jax.experiment.hardware import find_devices
from mtl_jax.experiment.run import resolve_and_run
from mtl_jax.runs.folder import Folder
from mtl_jax.system.devices import DeviceRequest, Devices

STOPPED = "The study has stopped. Run the same command again to resume."


class Failure(NamedTuple):
    """Why a job did not finish."""

    message: str
    status: int | None = None  # That of a `UserError`.
    traceback: str = ""  # Of any other error.
    # `lost` means that its process went away, and `model` that these settings diverge or do not fit.
    cause: Literal["lost", "model", "other"] = "other"


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of a study, as any process that sees the same files can train it."""

    config: Config
    location: str  # Of its folder. See `Store.absolute`.
    title: str  # For the log.
    study: str  # The study's name.
    trial: bool = False  # Whether it only tries settings, and so leaves the test rows alone.
    tasks: Sequence[str] = ()  # Those that it trains, if not all. They have the splits of the whole config.

    @property
    def name(self) -> str:
        return PurePosixPath(self.location).name

    def run(self, devices: int | None) -> Failure | None:
        """Trains or resumes the run on so many of this process's devices. Returns any failure."""
        try:
            options = Options(find_devices(self.config, devices), trial=self.trial, study=self.study)
            import_modules(self.config.modules)
            corpus = Corpus.load(self.config).only(self.tasks) if self.tasks else None
            resolve_and_run(self.config, Folder(self.location), options, corpus)
        except UserError as error:
            return Failure(
                str(error), error.status, cause="model" if isinstance(error, ModelError) else "other"
            )
        except Exception as error:  # `Interrupted` is no Exception, and ends the study.
            return Failure(repr(error), None, traceback.format_exc())
        return None

    def to_json(self) -> str:
        """Returns the job for a process in another working folder."""
        modules = [os.path.abspath(name) if name.endswith(".py") else name for name in self.config.modules]
        config = override(self.config, {"modules": modules}).model_dump(mode="json", exclude_unset=True)
        return json.dumps(vars(self) | {"config": config})

    @classmethod
    def from_json(cls, text: str) -> "Job":
        fields = json.loads(text)
        return cls(**fields | {"config": Config.model_validate(fields["config"])})


class Listener(Protocol):
    """Is told what becomes of each job, from any thread."""

    def began(self, job: Job) -> None: ...

    def ended(self, job: Job, failure: Failure | None) -> None: ...


class Executor:
    """Trains jobs, each once and in any order. The study gives a lost one to it again."""

    devices: DeviceRequest  # What each job gets.
    slots: int  # How many train at a time, as far as it knows.

    def train(self, jobs: Sequence[Job], listener: Listener) -> None:
        """Returns when every job has ended. On a signal it stops them all, and raises `Interrupted`."""
        raise NotImplementedError


class InProcess(Executor):
    """Trains one job after another in this process."""

    slots = 1

    def __init__(self, devices: int | None) -> None:
        self._most, self.devices = devices, DeviceRequest.like(Devices.local(devices))

    def train(self, jobs: Sequence[Job], listener: Listener) -> None:
        for job in jobs:
            listener.began(job)
            listener.ended(job, job.run(self._most))
