"""The local executor: loky processes that train one run at a time, each on its share of the machine."""

import concurrent.futures
import contextlib
import logging
import multiprocessing
import signal
from collections.abc import Sequence

import loky
from loky.process_executor import TerminatedWorkerError

from mtl_jax.errors import Interrupted
from mtl_jax.study.executors import worker
from mtl_jax.study.executors.base import STOPPED, Executor, Failure, Job, Listener
from mtl_jax.study.executors.shares import Share, machine, shares_of
from mtl_jax.system.devices import DeviceRequest
from mtl_jax.system.signals import stop_requests

ABOUT_DATA = ("mtl_jax.data.", "mtl_jax.experiment.setup")  # Loggers that say the same in every run.

_ENVIRONMENT = {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would take a worker's compiled steps for a leak.
    "PYTHONSAFEPATH": "1",  # No file in the working folder may stand in for a library.
}


class LocalWorkers(Executor):
    """Trains jobs in `count` processes: by default one for each core, GPU or TPU chip."""

    def __init__(self, count: int | None, devices: int | None) -> None:
        whole = machine()
        self.slots = count or max(whole.count // (devices or 1), 1)
        self._shares, self._most = shares_of(whole, self.slots), devices
        self.devices = DeviceRequest(whole.platform, min(self._shares[0].devices, devices or whole.count))

    def train(self, jobs: Sequence[Job], listener: Listener) -> None:
        waiting, workers = iter(list(jobs)), [_Worker(share) for share in self._shares[: len(jobs)]]
        errors: list[BaseException] = []  # The first stops the other workers, which then raise too.

        def serve(process: _Worker) -> None:
            with contextlib.closing(process):
                while not process.stopping and (job := next(waiting, None)):
                    listener.began(job)
                    listener.ended(job, process.attempt(job, self._most))

        with stop_requests() as stop, concurrent.futures.ThreadPoolExecutor(len(workers)) as pool:
            threads = [pool.submit(serve, process) for process in workers]
            try:
                while concurrent.futures.wait(threads, timeout=0.1).not_done:
                    errors = errors or [
                        e for thread in threads if thread.done() and (e := thread.exception())
                    ]
                    if stop.signal_number or errors:
                        for process in workers:
                            process.stop()
            except KeyboardInterrupt:  # The second Ctrl-C.
                for process in workers:
                    process.stop()
                    process.executor.shutdown(wait=False, kill_workers=True)
                raise
        if stop.signal_number:
            raise Interrupted(STOPPED, stop.signal_number)
        if errors:
            raise errors[0]
        for thread in threads:
            thread.result()


class _Worker:
    """An executor with one process, which keeps its compiled steps from run to run."""

    def __init__(self, share: Share) -> None:
        self.share, self.stopping = share, False
        self._start()

    def attempt(self, job: Job, devices: int | None) -> Failure | None:
        """Trains one run in the process, and logs here what it logs."""
        try:
            future = self.executor.submit(worker.train, job.to_json(), devices)
            while not future.done() or self._pipe.poll():
                if self._pipe.poll(0.1):
                    name, level, message = self._pipe.recv()
                    run = "" if name.startswith(ABOUT_DATA) else f"[{job.name}] "
                    logging.getLogger(name).log(level, run + message)
            outcome = future.result()
        except TerminatedWorkerError as error:
            if self.stopping:
                raise Interrupted(STOPPED, signal.SIGTERM) from None
            self._start()
            return Failure(
                "Its process was killed or crashed. If memory ran out, lower --jobs.", 1, str(error), "lost"
            )
        if isinstance(outcome, int):
            raise Interrupted(STOPPED, outcome - 128)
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
