"""`compare --jobs`: processes that train one run at a time, each on cores or GPUs of its own.

A worker reads pickled requests from its standard input. It answers with lines of JSON, each after a record
separator, which sets them apart from whatever else it prints.
"""

import concurrent.futures
import contextlib
import dataclasses
import json
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mtl_jax.config import Config
from mtl_jax.errors import Interrupted, UserError
from mtl_jax.runs.storage import Store
from mtl_jax.system.devices import Devices
from mtl_jax.system.runtime import cores, cpu_devices
from mtl_jax.system.signals import stop_requests

SEPARATOR = "\x1e"
ABOUT_DATA = ("mtl_jax.data.", "mtl_jax.experiment.setup")  # Loggers that say the same in every run.


class Failure(NamedTuple):
    message: str
    status: int | None = None  # That of a `UserError`.
    traceback: str = ""  # Of any other error.


Attempt = Callable[[Config, Store, int | None], Failure | None]  # Trains one run, on so many devices.


class Share(NamedTuple):
    """A worker's part of the machine."""

    environment: dict[str, str]
    cores: list[int]


def shares_of(devices: Devices, count: int) -> list[Share]:
    """All are of one size, so that it does not matter which worker trains a run."""
    if not (devices.on_cpu or devices.on_gpu):
        raise UserError(
            f"--jobs needs CPUs or NVIDIA GPUs, and this study has {devices.description}. Leave it out, or "
            f"give each machine a --shard."
        )
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(cores())
    if devices.on_cpu:
        return [
            Share({"JAX_NUM_CPU_DEVICES": str(cpu_devices(len(own)))}, own) for own in _deal(allowed, count)
        ]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[: len(devices)] if visible else map(str, range(len(devices)))
    growing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # This process is on the GPUs too.
    return [
        Share(growing | {"CUDA_VISIBLE_DEVICES": ",".join(own)}, own_cores)
        for own, own_cores in zip(_deal(list(gpus), count), _deal(allowed, count), strict=True)
    ]


def _deal(units: Sequence[Any], count: int) -> list[list[Any]]:
    """With fewer units than takers, some have the same one."""
    each = max(1, len(units) // count)
    return [[units[(taker * each + n) % len(units)] for n in range(each)] for taker in range(count)]


def in_workers(runs: Iterable[Callable[[Attempt], None]], shares: Sequence[Share]) -> None:
    """Calls each of `runs` with the `attempt` of the next free worker."""
    waiting, workers = iter(list(runs)), [_Worker(share) for share in shares]
    errors: list[BaseException] = []  # The first stops the other workers, which then raise their own.

    def serve(worker: _Worker) -> None:
        with contextlib.closing(worker):
            while not worker.stopping and (run := next(waiting, None)):
                run(worker.attempt)

    with stop_requests() as stop, concurrent.futures.ThreadPoolExecutor(len(workers)) as pool:
        threads = [pool.submit(serve, worker) for worker in workers]
        try:
            while concurrent.futures.wait(threads, timeout=0.1).not_done:
                errors = errors or [e for thread in threads if thread.done() and (e := thread.exception())]
                if stop.signal_number or errors:
                    for worker in workers:
                        worker.stop()
        except KeyboardInterrupt:  # The second Ctrl-C.
            for worker in workers:
                worker.stop(at_once=True)
            raise
    if stop.signal_number:
        raise Interrupted("The study has stopped. Run the same command again to resume.", stop.signal_number)
    if errors:
        raise errors[0]
    for thread in threads:
        thread.result()


@dataclasses.dataclass
class _Worker:
    """Its process stays from run to run, and so do the steps that it has compiled."""

    share: Share
    process: Any = None
    stopping: bool = False
    asked: Any = None  # The process that has had its signal.

    def attempt(self, config: Config, store: Store, devices: int | None) -> Failure | None:
        self.process = self.process or self._start()
        with contextlib.suppress(BrokenPipeError):  # Its exit status then says why.
            self.process.stdin.write(pickle.dumps((config, str(store), devices)))
            self.process.stdin.flush()
        for line in self.process.stdout:
            printed, _, record = line.decode(errors="replace").partition(SEPARATOR)
            sys.stderr.write(printed)
            if "failure" in (answer := json.loads(record) if record.endswith("\n") else {}):
                return answer["failure"] and Failure(*answer["failure"])
            if answer:
                run = "" if answer["name"].startswith(ABOUT_DATA) else f"[{store.root.name}] "
                logging.getLogger(answer["name"]).log(answer["level"], run + answer["message"])
        status = self.close()
        if self.stopping or status > 128:
            raise Interrupted("A run was stopped. Run the same command again to resume.", status % 128)
        return Failure(f"Its process ended with status {status}. If memory ran out, lower --jobs.", 1)

    def stop(self, at_once: bool = False) -> None:
        """Asks it to save and end."""
        self.stopping = True
        if (process := self.process) and at_once:
            process.kill()
        elif process and process is not self.asked:  # A second signal could come before it frees its folder.
            self.asked = process
            process.terminate()

    def close(self) -> int:
        if not self.process:
            return 0
        self.process.communicate()
        status, self.process = self.process.returncode, None
        return status

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "mtl_jax.study.worker", *map(str, self.share.cores)],
            env=os.environ | self.share.environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches it through `stop`, and so only once.
        )
