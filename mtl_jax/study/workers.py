"""`compare --jobs`: loky processes that train one run at a time, each on its share of the cores or GPUs."""

import concurrent.futures
import contextlib
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import loky
from loky.process_executor import TerminatedWorkerError

from mtl_jax.config import Config
from mtl_jax.errors import Interrupted, UserError
from mtl_jax.runs.storage import Store
from mtl_jax.study import worker
from mtl_jax.system.devices import Devices
from mtl_jax.system.runtime import cores, cpu_devices
from mtl_jax.system.signals import stop_requests

ABOUT_DATA = ("mtl_jax.data.", "mtl_jax.experiment.setup")  # Loggers that say the same in every run.

_ENVIRONMENT = {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would take a worker's compiled steps for a leak.
    "PYTHONSAFEPATH": "1",  # No file in the working folder may stand in for a library.
}
_STOPPED = "The study has stopped. Run the same command again to resume."


class Failure(NamedTuple):
    """Why a run failed."""

    message: str
    status: int | None = None  # That of a `UserError`.
    traceback: str = ""  # Of any other error.


Attempt = Callable[[Config, Store, int | None], Failure | None]  # Trains one run, on so many devices.


class Share(NamedTuple):
    """A worker's part of the machine."""

    environment: dict[str, str]
    cores: list[int]


def shares_of(devices: Devices, count: int) -> list[Share]:
    """Divides the machine into `count` equal shares, so that it does not matter which one trains a run."""
    if not (devices.on_cpu or devices.on_gpu):
        raise UserError(
            f"--jobs needs CPUs or NVIDIA GPUs, and this study has {devices.description}. Leave it out, or "
            f"give each machine a --shard."
        )
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(cores())
    if devices.on_cpu:
        return [
            Share({"JAX_NUM_CPU_DEVICES": str(cpu_devices(len(part)))}, part)
            for part in _deal(allowed, count)
        ]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[: len(devices)] if visible else map(str, range(len(devices)))
    growing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # This process is on the GPUs too.
    return [
        Share(growing | {"CUDA_VISIBLE_DEVICES": ",".join(job_gpus)}, job_cores)
        for job_gpus, job_cores in zip(_deal(list(gpus), count), _deal(allowed, count), strict=True)
    ]


def _deal(items: Sequence[Any], count: int) -> list[list[Any]]:
    """Splits `items` into `count` equal parts. With too few items, some parts hold the same one."""
    size = max(1, len(items) // count)
    return [[items[(part * size + n) % len(items)] for n in range(size)] for part in range(count)]


def in_workers(runs: Iterable[Callable[[Attempt], None]], shares: Sequence[Share]) -> None:
    """Calls each of `runs` with the `attempt` of the next free worker.

    On a signal, or an error in one of `runs`, all workers save a checkpoint and stop.
    """
    waiting, workers = iter(list(runs)), [_Worker(share) for share in shares]
    errors: list[BaseException] = []  # The first stops the other workers, which then raise too.

    def serve(process: _Worker) -> None:
        with contextlib.closing(process):
            while not process.stopping and (run := next(waiting, None)):
                run(process.attempt)

    with stop_requests() as stop, concurrent.futures.ThreadPoolExecutor(len(workers)) as pool:
        threads = [pool.submit(serve, process) for process in workers]
        try:
            while concurrent.futures.wait(threads, timeout=0.1).not_done:
                errors = errors or [e for thread in threads if thread.done() and (e := thread.exception())]
                if stop.signal_number or errors:
                    for process in workers:
                        process.stop()
        except KeyboardInterrupt:  # The second Ctrl-C.
            for process in workers:
                process.stop()
                process.executor.shutdown(wait=False, kill_workers=True)
            raise
    if stop.signal_number:
        raise Interrupted(_STOPPED, stop.signal_number)
    if errors:
        raise errors[0]
    for thread in threads:
        thread.result()


class _Worker:
    """An executor with one process, which keeps its compiled steps from run to run."""

    def __init__(self, share: Share) -> None:
        self.share, self.stopping = share, False
        self._start()

    def attempt(self, config: Config, store: Store, devices: int | None) -> Failure | None:
        """Trains one run in the process, and logs here what it logs."""
        try:
            future = self.executor.submit(worker.train, config, str(store), devices)
            while not future.done() or self._pipe.poll():
                if self._pipe.poll(0.1):
                    name, level, message = self._pipe.recv()
                    run = "" if name.startswith(ABOUT_DATA) else f"[{store.root.name}] "
                    logging.getLogger(name).log(level, run + message)
            outcome = future.result()
        except TerminatedWorkerError as error:
            if self.stopping:
                raise Interrupted(_STOPPED, signal.SIGTERM) from None
            self._start()
            return Failure(
                "Its process was killed or crashed. If memory ran out, lower --jobs.", 1, str(error)
            )
        if isinstance(outcome, int):
            raise Interrupted(_STOPPED, outcome - 128)
        return outcome

    def stop(self) -> None:
        """Asks the process to save a checkpoint and exit."""
        if not self.stopping:
            self.stopping = True
            self._pipe.send(None)

    def close(self) -> None:
        self.executor.shutdown()

    def _start(self) -> None:
        self._pipe, self._far_end = multiprocessing.Pipe()  # With both open here, reading meets no EOF.
        self.executor = loky.ProcessPoolExecutor(
            1,
            initializer=worker.initialise,
            initargs=(self.share.cores, self._far_end),
            env=_ENVIRONMENT | self.share.environment,
        )
