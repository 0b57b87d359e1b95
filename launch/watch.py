"""From no VM to a finished run: one loop that looks at the machine and does what is due."""

import dataclasses
import logging
import shlex
import tempfile
import time
from pathlib import Path

from mtl_jax.errors import RunError, UserError

from . import preflight
from .bundle import Job
from .gcloud import Command, GcloudError
from .machines import Machine, Order, Phase, Sighting, lacks_capacity
from .workers import ARCHIVE, WorkerReport, Workers, report_to_show

logger = logging.getLogger(__name__)

_MAX_SILENT_POLLS = 20
_MAX_INSTALLS = 3
_CRASH_LINES = 60
_STOPPED_STATUS = 143  # As `mtl-jax train` has it.
_NO_ROOM = "The request failed for lack of capacity. Queueing again."


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that `launch tpu` was asked to do."""

    machine: Machine
    order: Order
    job: Job
    max_restarts: int
    poll_seconds: float
    detach: bool
    delete_when_done: bool


class _RunOver(RunError):
    """The run failed, and nothing is training on the machine any more."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def rehearse(plan: Plan) -> str:
    """Returns the commands of a launch in a zone that has no such VM yet, for `--dry-run`."""
    machine, job, workers = plan.machine, plan.job, Workers(plan.machine)
    look, look_in_queue = (machine.describe_command(queued) for queued in (False, True))
    poll = [look, *([look_in_queue] if plan.order.queued else []), workers.report_command()]
    checks = [preflight.bucket_command(job.bucket), preflight.CREDENTIALS_COMMAND] if job.bucket else []
    steps: list[tuple[str, list[Command]]] = [
        ("Check the bucket, and the credentials that read it from here.", checks),
        ("Look for the VM, and create it if it is not there.", [look, look_in_queue]),
        ("", [machine.create_command(plan.order)]),
        ("Wait until it is ready, and check that nothing is training on it.", poll),
        ("\n  ".join([f"Send {ARCHIVE}, which holds:", *job.contents()]), [workers.upload_command()]),
        ("Install Python and the libraries.", [workers.install_command()]),
        ("Start training, detached.", [workers.start_command(job.id, job.arguments)]),
    ]
    if not plan.detach:
        steps.append((f"Every {plan.poll_seconds:g} seconds until training ends:", poll))
    if plan.delete_when_done:
        steps.append(("Delete the VM.", [machine.delete_command(plan.order.queued)]))
    lines = []
    for comment, commands in steps:
        if commands:
            lines += [f"# {line}" for line in comment.splitlines()]
            lines += map(shlex.join, commands)
    return "\n".join(lines)


def launch(plan: Plan) -> int:
    """Carries out the plan, and returns the exit status. However it ends, it logs what still costs money."""
    if plan.order.accelerator.hosts > 1:
        preflight.check_ssh_key()
    if plan.job.bucket:
        preflight.check_bucket(plan.job.bucket)
        preflight.check_credentials(plan.job.workdir)
    seen = plan.machine.look()
    _check_existing(plan, seen)
    with tempfile.TemporaryDirectory(prefix="mtl_jax_launch_") as folder:
        # Packed once, so that files edited during the run do not reach a restart.
        plan.job.pack(Path(folder) / ARCHIVE)
        over = False
        try:
            status = _Watch(plan, Path(folder), seen).run()
            over = True
            return status
        except _RunOver:
            over = True
            raise
        except KeyboardInterrupt:
            logger.info("No longer watching. Training, if begun, goes on; the same command watches it again.")
            raise
        finally:
            _settle(plan.machine, delete=over and plan.delete_when_done)


def _check_existing(plan: Plan, seen: Sighting) -> None:
    """Refuses a machine of this name that the plan cannot use."""
    name, usable = plan.machine.name, seen.phase in (Phase.READY, Phase.PENDING)
    if seen.phase is Phase.STOPPED:
        raise UserError(f"{name} is {seen.state}. Start it with gcloud, or choose another --name.")
    if usable and seen.accelerator != plan.order.accelerator.name:
        raise UserError(
            f"{name} exists and is a {seen.accelerator}. Give that --accelerator, or another --name."
        )
    if seen.phase is Phase.ABSENT or seen.ours:
        return
    if not usable:
        raise UserError(f"{name} is {seen.state}, and mtl-jax did not create it. Choose another --name.")
    if plan.delete_when_done:
        raise UserError(f"mtl-jax did not create {name} and will not delete it. Drop --delete-when-done.")
    logger.warning(f"mtl-jax did not create {name}. It will train there, but never delete or recreate it.")


def _settle(machine: Machine, delete: bool) -> None:
    """Deletes the machine if asked to, and logs whether it still costs money."""
    try:
        if delete:
            machine.delete()
    except UserError as error:
        logger.warning(f"{machine.name} was not deleted. {error}")
    try:
        logger.info(machine.bill(machine.look()))
    except GcloudError:
        logger.warning(f"{machine.name} may still be costing money. Check with:\n  {machine.hint('status')}")


class _Watch:
    """The polling loop of one launch, with what it remembers between polls."""

    def __init__(self, plan: Plan, folder: Path, seen: Sighting) -> None:
        self.plan, self.folder = plan, folder
        self.machine, self.workers = plan.machine, Workers(plan.machine)
        self.needs_machine = seen.phase not in (Phase.READY, Phase.PENDING)
        self.started = False  # On the present VM.
        self.troubled = False  # At the last poll.
        self.restarts = self.failed_installs = 0
        self.last_said = ""

    def run(self) -> int:
        silent_polls = 0
        while True:
            try:
                status = self._poll()
                silent_polls = 0
            except GcloudError as error:
                status, silent_polls = None, silent_polls + 1
                if silent_polls == _MAX_SILENT_POLLS:
                    raise RunError(
                        f"Lost contact with {self.machine.name}; the same command watches it again. {error}"
                    ) from None
                self._say(f"Trying again, as {error}", logging.WARNING)
            if status is not None:
                return status
            time.sleep(self.plan.poll_seconds)

    def _poll(self) -> int | None:
        """Does what is due. Returns the exit status once there is nothing left to watch."""
        name, seen = self.machine.name, self.machine.look()
        if seen.phase is Phase.PREEMPTED and not self.needs_machine:
            if not seen.ours:
                raise _RunOver(f"{name} is {seen.state}. mtl-jax did not create it and will not replace it.")
            self._count_restart(f"{name} was preempted")
            self.needs_machine = True
        if self._crowded_out(seen):
            self._say(_NO_ROOM)
            self.needs_machine = True
        if self.needs_machine and seen.phase not in (Phase.READY, Phase.PENDING, Phase.DELETING):
            if not self._replace_machine(seen):
                return None
            self.needs_machine, seen = False, self.machine.look()
        if seen.phase is Phase.READY:
            self.needs_machine = False
            return self._tend(self.workers.reports(seen.workers))
        if self._crowded_out(seen):
            return None
        if seen.phase is Phase.REFUSED:
            raise _RunOver(f"The request for {name} failed. {seen.reason}")
        if seen.phase in (Phase.PENDING, Phase.PREEMPTED) or self.needs_machine:
            self._say(f"{name} is {seen.state}.")
            return None
        raise RunError(
            f"{name} was {'stopped' if seen.phase is Phase.STOPPED else 'deleted'} rather than preempted, so "
            "it is not recreated. The same command resumes the run."
        )

    def _crowded_out(self, seen: Sighting) -> bool:
        """Returns whether our queued request failed for lack of room. Asking again uses up no restart."""
        return self.plan.order.queued and seen.ours and seen.no_room

    def _replace_machine(self, seen: Sighting) -> bool:
        """Deletes what is left of the VM and creates a new one. Returns False if that must be tried again."""
        if seen.phase is not Phase.ABSENT:
            self.machine.delete()
        try:
            self.machine.create(self.plan.order)
        except GcloudError as error:
            if self.plan.order.queued and lacks_capacity(str(error)):
                self._say(_NO_ROOM)
                return False
            if not self.restarts:
                advice = "" if self.plan.order.queued else "\nIf the zone is full, --queued waits for room."
                raise RunError(f"{error}{advice}") from None
            logger.warning(str(error))  # A zone that has just preempted a VM is often full.
            self._count_restart(f"{self.machine.name} could not be created")
            return False
        return True

    def _tend(self, reports: list[WorkerReport]) -> int | None:
        """Starts training on a ready VM, or follows it. Returns the exit status once it is over."""
        running = any(report.state == "running" for report in reports)
        if (running or self.started) and any(report.job not in ("-", self.plan.job.id) for report in reports):
            raise UserError(
                f"{self.machine.name} is taken by a run with another config or --workdir. Choose another "
                f"--name, or end that run with:\n  {self.machine.hint('stop')}"
            )
        if self.started:
            return self._judge(reports, running)
        if running:
            logger.info(f"This run is already training on {self.machine.name}, so nothing is sent again.")
        else:
            self._start()
        self.started = True
        if self.plan.detach:
            logger.info(f"Nothing resumes it after a preemption. Follow it:\n  {self.machine.hint('logs')}")
            return 0
        return None

    def _start(self) -> None:
        logger.info(f"Sending the job to {self.machine.name} and installing its libraries.")
        try:
            self.workers.install(self.folder)
            self.workers.start(self.plan.job.id, self.plan.job.arguments)
        except GcloudError as error:
            self.failed_installs += 1
            if self.failed_installs == _MAX_INSTALLS:
                raise _RunOver(f"Could not set up {self.machine.name}: {error}") from None
            raise
        logger.info(f"Training has started. The run's folder is {self.plan.job.workdir}.")

    def _judge(self, reports: list[WorkerReport], running: bool) -> int | None:
        """Returns the exit status if training has ended, and restarts it if it was interrupted."""
        self._say(report_to_show(reports).last_line)
        if all(report.state == "0" for report in reports):
            logger.info(f"Training finished. The results are in {self.plan.job.workdir}.")
            return 0
        if any(report.state == "stopped" for report in reports):
            if running:
                return None
            logger.info("Training was stopped. The same command resumes it.")
            return _STOPPED_STATUS
        interrupted = any(report.interrupted for report in reports)
        if self.plan.job.study and running and not interrupted:  # Its hosts do not need each other.
            return None
        # A preemption can kill training before the VM's state shows it, so trouble must be seen twice.
        was_troubled, self.troubled = self.troubled, interrupted or any(report.crashed for report in reports)
        if not (was_troubled and self.troubled):
            return None
        # When one worker is interrupted the others fail, so their failure is not a crash.
        culprit = report_to_show(reports)
        log = "" if interrupted else self.workers.log(culprit.worker, _CRASH_LINES)
        if running:
            self.workers.stop()
        if interrupted:
            self._count_restart("Training was interrupted")
            return None
        raise _RunOver(
            f"Training {culprit.summary} on worker {culprit.worker}, and is not retried. Its log ends:\n"
            + log.rstrip(),
            status=2 if culprit.state == "2" else 1,
        )

    def _count_restart(self, cause: str) -> None:
        limit = self.plan.max_restarts
        if self.restarts == limit:
            raise _RunOver(
                f"{cause}, and --max-restarts={limit} is used up. The same command resumes the run."
            )
        self.restarts += 1
        self.started, self.troubled, self.failed_installs = False, False, 0
        logger.warning(f"{cause}. Restart {self.restarts} of {limit}.")

    def _say(self, news: str, level: int = logging.INFO) -> None:
        """Logs the news, unless it repeats the last."""
        if news and news != self.last_said:
            logger.log(level, news)
            self.last_said = news
