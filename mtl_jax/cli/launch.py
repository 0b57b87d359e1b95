"""`mtl-jax launch`: train on a TPU VM and look after it, or print the Slurm script.

While `launch tpu` watches a VM, it does this.

- After a preemption it deletes the VM, creates it again and resumes. After a reboot or SIGTERM it resumes
  on the same VM.
- If a queued request fails for lack of capacity, it asks again without using up a restart. Any other
  failure of a request, three failed installations, or the last restart ends it with status 1.
- If training crashes, it stops the other workers, prints the end of the first failed log, and does not
  retry. The status is 1, or 2 for a mistake in the config, the data or the access to the bucket.
- After `launch stop` it exits with status 143. If someone stops or deletes the VM, it exits with status 1
  and does not recreate it.
- After 20 failed polls it leaves the VM as it is, with status 1. Ctrl-C leaves training running.

`--delete-when-done` needs a `--workdir` in a bucket. It deletes the VM however training ends, but not after
Ctrl-C, lost contact or `--detach`, when it may still be training.

`--accelerator` counts cores, two to a chip, for v4 and v5p, and chips for v5e and v6e. Sizes up to 8 are
one host. The default runtime versions are `tpu-ubuntu2204-base` for v4, `v2-alpha-tpuv5-lite` for v5e,
`v2-alpha-tpuv5` for v5p and `v2-alpha-tpuv6e` for v6e. The `gcloud` commands that are used cannot create
later generations.
"""

import argparse
import dataclasses
import logging
import os
import re

from mtl_jax.cli.compare import add_study_arguments, study_config
from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.errors import UserError
from mtl_jax.launch.accelerators import parse_accelerator
from mtl_jax.launch.gcloud import Zone
from mtl_jax.launch.machines import Machine, Order, Phase, Sighting, survey
from mtl_jax.launch.workers import Workers, report_to_show
from mtl_jax.system.places import shipped_folder

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    parsers = {}
    for name, handler, summary in [
        ("tpu", _tpu, "create a TPU VM, train on it and resume after preemptions"),
        ("status", _status, "say what a VM is doing, or what costs money in a zone"),
        ("logs", _logs, "print the end of the training log"),
        ("stop", _stop, "save a checkpoint and stop training; the VM stays"),
        ("delete", _delete, "delete a VM that mtl-jax created"),
        ("slurm", _slurm, "print a batch script for a Slurm cluster"),
    ]:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parsers[name] = action
        action.set_defaults(handler=handler)
        if name != "slurm":
            action.add_argument("--name", required=name != "status", metavar="VM", help="the VM's name")
            action.add_argument("--zone", required=True, help="such as us-central2-b")
            action.add_argument("--project", help="by default gcloud's")
            action.add_argument("--internal-ip", action="store_true", help="connect from inside the network")
    parsers["logs"].add_argument("--lines", type=_count, default=100, help="how many (default: 100)")
    parsers["logs"].add_argument("--worker", type=_count, help="by default the one that crashed or logs most")
    parsers["slurm"].add_argument("--study", action="store_true", help="the script of a whole study")
    _add_tpu_arguments(parsers["tpu"])


def _add_tpu_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--workdir", required=True, metavar="gs://BUCKET/RUN", help="the run's folder")
    add("--accelerator", required=True, metavar="TYPE", help="such as v4-8, v5litepod-8, v5p-8 or v6e-8")
    add("--spot", action="store_true", help="a cheaper VM that can be preempted")
    add("--queued", action="store_true", help="wait for room in the zone, as a queued resource")
    add("--runtime-version", metavar="VERSION", help="by default chosen from the accelerator")
    add("--create-flag", action="append", default=[], metavar="FLAG", help="passed on to gcloud's create")
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="a variable for the workers")
    add("--pip", action="append", default=[], metavar="REQUIREMENT", help="another library for the workers")
    add("--max-restarts", type=_count, default=10, metavar="N", help="after preemptions (default: 10)")
    add("--poll-seconds", type=_seconds, default=30.0, metavar="S", help="between looks (default: 30)")
    add("--dry-run", action="store_true", help="print the commands and run none")
    work = parser.add_mutually_exclusive_group()
    work.add_argument("--profile", action="store_true", help="record steps 11 to 20 in RUN/profile")
    work.add_argument("--study", action="store_true", help="run `compare`, with one run on each chip")
    add_study_arguments(parser)
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument("--detach", action="store_true", help="return once training has started")
    ending.add_argument("--delete-when-done", action="store_true", help="delete the VM when the run ends")


def run(arguments: argparse.Namespace) -> int | None:
    return arguments.handler(arguments)


def _tpu(arguments: argparse.Namespace) -> int:
    from mtl_jax.launch import rehearsal, watch
    from mtl_jax.launch.bundle import Job
    from mtl_jax.launch.inputs import Inputs

    machine, accelerator = _machine(arguments), parse_accelerator(arguments.accelerator)
    if arguments.runtime_version:
        accelerator = dataclasses.replace(accelerator, runtime=arguments.runtime_version)
    order = Order(accelerator, arguments.spot, arguments.queued, tuple(arguments.create_flag))
    environment = dict(_variable(text) for text in arguments.env)
    config = config_from(arguments)
    if arguments.study:
        config = study_config(config, arguments)
    elif arguments.methods or arguments.seeds or arguments.tune or arguments.trials:
        raise UserError("--methods, --seeds, --tune and --trials go with --study.")
    rehearsal.check_settings(config, accelerator, arguments.study)
    further = (environment, arguments.pip, arguments.study, arguments.profile)
    job = Job(Inputs(config), arguments.workdir, accelerator.hosts, *further)
    if not job.bucket:
        if arguments.delete_when_done:
            raise UserError(
                "--delete-when-done would delete the results too. Give --workdir gs://BUCKET/RUN."
            )
        logger.warning(
            f"{job.workdir} is a folder on the VM. Unless it is a mount that every worker shares, it is lost "
            "when the VM is preempted or deleted. Prefer --workdir gs://BUCKET/RUN."
        )
    plan = watch.Plan(
        machine,
        order,
        job,
        max_restarts=arguments.max_restarts,
        poll_seconds=arguments.poll_seconds,
        detach=arguments.detach,
        delete_when_done=arguments.delete_when_done,
    )
    if arguments.dry_run:
        print(watch.rehearse(plan))
        return 0
    rehearsal.rehearse(config, accelerator, arguments.study)
    return watch.launch(plan)


def _status(arguments: argparse.Namespace) -> None:
    if arguments.name is None:
        zone = _zone(arguments)
        bills = [Machine(name, zone).bill(seen) for name, seen in survey(zone).items()]
        print("\n".join(bills) or f"There are no TPU VMs or queued resources in {zone.name}.")
        return
    machine = _machine(arguments)
    seen = machine.look()
    print(machine.bill(seen), flush=True)
    if seen.phase is Phase.READY:
        for report in Workers(machine).reports(seen.workers):
            print(f"worker {report.worker}: {report.summary}. {report.last_line}".rstrip())


def _logs(arguments: argparse.Namespace) -> None:
    machine = _machine(arguments)
    seen, workers, worker = _ready(machine), Workers(machine), arguments.worker
    if worker is None:
        worker = report_to_show(workers.reports(seen.workers)).worker if seen.workers > 1 else 0
    elif worker >= seen.workers:
        raise UserError(f"{machine.name} has no worker {worker}. The last is {seen.workers - 1}.")
    print(workers.log(worker, arguments.lines), end="")


def _stop(arguments: argparse.Namespace) -> None:
    machine = _machine(arguments)
    seen = _ready(machine)
    Workers(machine).stop()
    print(f"Nothing is training now. {machine.bill(seen)}")


def _delete(arguments: argparse.Namespace) -> None:
    machine = _machine(arguments)
    if machine.delete():
        print(f"Deleted {machine.name}.")
    else:  # Not an error, so that scripts may delete twice.
        logger.warning(_not_there(machine))


def _slurm(arguments: argparse.Namespace) -> None:
    print(
        (shipped_folder("launch") / ("study.sbatch" if arguments.study else "train.sbatch")).read_text(),
        end="",
    )


def _zone(arguments: argparse.Namespace) -> Zone:
    return Zone(arguments.zone, arguments.project, arguments.internal_ip)


def _machine(arguments: argparse.Namespace) -> Machine:
    return Machine(arguments.name, _zone(arguments))


def _ready(machine: Machine) -> Sighting:
    seen = machine.look()
    if seen.phase is Phase.ABSENT:
        raise UserError(_not_there(machine))
    if seen.phase is not Phase.READY:
        raise UserError(f"The workers cannot be reached. {machine.bill(seen)}")
    return seen


def _not_there(machine: Machine) -> str:
    return f"There is no {machine.name} in {machine.zone.name}. Check --name, --zone and --project."


def _variable(text: str) -> tuple[str, str]:
    """Returns the name and value of an `--env`. A name alone takes its value from this environment."""
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise UserError(f"--env takes NAME=VALUE or NAME, and {name!r} cannot name a variable.")
    if not equals and name not in os.environ:
        raise UserError(f"--env {name}: it is not set here. Export it, or give --env {name}=VALUE.")
    return name, value if equals else os.environ[name]


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text):
        raise argparse.ArgumentTypeError(f"takes a whole number, 0 or more, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise argparse.ArgumentTypeError(f"takes a number of seconds, not {text!r}")
    return float(text)
