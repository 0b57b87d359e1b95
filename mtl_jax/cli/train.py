"""`mtl-jax train`: trains a model or resumes one, in one process or several."""

import argparse
import logging
import os
import statistics
import sys
import traceback

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.cli.tables import print_results
from mtl_jax.config import Config
from mtl_jax.errors import Interrupted, UserError

logger = logging.getLogger(__name__)

_LOST_CONTACT = ("gloo", "connection reset", "connection closed", "heartbeat")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--workdir", required=True, metavar="RUN", help="the run folder; one that exists is resumed")
    add("--from", dest="init_from", metavar="RUN", help="start from an earlier run or export")
    add("--devices", type=int, metavar="N", help="use only so many of the local devices")
    add("--profile", action="store_true", help="record steps 11 to 20 in RUN/profile")
    add = parser.add_argument_group("several processes").add_argument
    add("--distributed", action="store_true", help="find the other processes, on TPU VMs or under Slurm")
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens; nothing is detected")
    add("--num-processes", type=int, metavar="N")
    add("--process-id", type=int, metavar="I")


def run(arguments: argparse.Namespace) -> None:
    config = config_from(arguments)
    if arguments.init_from is not None:
        config = config.model_copy(update={"init_from": arguments.init_from})
    by_hand = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    if any(value is not None for value in by_hand):
        if None in by_hand or not 0 <= arguments.process_id < arguments.num_processes:
            raise UserError(
                "Give --coordinator HOST:PORT, --num-processes N and a --process-id below N together."
            )
    elif not arguments.distributed:
        return _train(config, arguments)

    from mtl_jax.system import hosts

    hosts.connect(*by_hand)
    if not hosts.is_process_zero():
        logging.getLogger("mtl_jax").setLevel(logging.WARNING)
    try:
        _train(config, arguments)
    except Interrupted:
        raise
    except BaseException as error:
        # A normal exit would wait for the other hosts, which may be dead or waiting for this one.
        status, message = _status_and_message(error)
        print(message, file=sys.stderr, flush=True)
        os._exit(status)


def _status_and_message(error: BaseException) -> tuple[int, str]:
    if isinstance(error, UserError):
        return error.status, f"error: {error}"
    if isinstance(error, KeyboardInterrupt):
        return 130, "Stopped without saving."
    if any(sign in str(error).lower() for sign in _LOST_CONTACT):
        cause = str(error).strip().partition("\n")[0][:300]
        return 1, (
            f"error: Lost contact with another process; its log says why. Start all of them again to resume "
            f"from the last checkpoint. ({cause})"
        )
    return 1, "".join(traceback.format_exception(error))


def _train(config: Config, arguments: argparse.Namespace) -> None:
    from mtl_jax.experiment.run import train
    from mtl_jax.system import hosts

    results = train(config, arguments.workdir, devices=arguments.devices, profile=arguments.profile)
    if not hosts.is_process_zero():
        return
    training = results["train"]
    print_results(results)
    if errors := [task["test"] for task in results["calibration"].values() if "test" in task]:
        before, after = (statistics.mean(error[when] for error in errors) for when in ("before", "after"))
        logger.info(f"Mean calibration error on test: {before:.3f} as trained, {after:.3f} after scaling.")
    if config.synthetic:
        print("These scores are on synthetic data.")
    took = f"Fitted in {training['seconds']:.0f} s"
    if training["steps"]:
        speed = f"{training['tokens_per_second']:,.0f} tokens a second"
        took = f"{training['steps']:,} steps in {training['seconds']:.0f} s, at {speed}"
    logger.info(f"{took}. The run is in {arguments.workdir}.")
