"""`mtl-jax train`: trains a model or resumes one, in one process or several.

The run folder holds these files. Nothing in it is pickled.

- `config.json`: the resolved config, the format version and the libraries' versions.
- `model.json`, `tokenizer.json`: the tasks with their labels, thresholds and temperatures, checksums of
  their data, and the vocabulary.
- `checkpoints/`: Orbax checkpoints: the latest two, the best on dev, and one for every `train.keep_every`
  steps. Methods with a model for each task use `task_N/`, and fine-tuned models `fine_tuned/`. `params` are
  those of the Flax module, with each task's under `tasks/NAME`. In NAME, characters other than ASCII
  letters, digits, spaces, `_`, `-` and `~` are percent-encoded.
- `results.json`, which is written last: `dev` and `test`, by task and metric; `calibration`, with each
  task's calibration error `before` and `after` its temperature; `majority`; and `warnings`, which
  `diagnostics` repeats with a `task`, `code` and `message`. Its `train` has `steps`, `resumed_from`,
  `best_step` by task, `seconds`, `parameters`, `embedding_parameters`, `tokens_per_second`, `device`,
  `kernels`, `dtype` and `left_out_rows`. A linear model's has `strength`, which is the logistic
  regression's `C` or 10 / ridge's `alpha`, and after folds `cross_validated`. After `--from`, `moved` has
  the earlier tasks' test scores before and after.
- `predictions.npz`, `folds.npz`: the label and prediction of each dev and test row, or of each
  cross-validated row, without texts.
- `mistakes.json`: the worst mistakes on dev, with their texts.
- `seen.npz`: hashes of its train, dev and test texts, with those of the runs and teachers behind it.
- `devices.json`: the devices of the latest start, and the kernels chosen on them.
- `teacher.json`, `kept/`, `trackers/`: the teacher's checksums, earlier models that still answer some
  tasks, and the ids of the trackers' records.
- `relations.json`, under `taan` and the `htan` methods: `tasks`; `alpha` [block][position][task][basis];
  `beta` [block][position][basis]; `reach`, each position's share of the training tokens; and `distance`
  [block][position][task][task]. Where that would have over 4 million numbers, `metric`
  [block][position][basis][basis] stands in its place.
- `metrics.jsonl`, `tensorboard/`: a line every `train.log_every` steps and at each evaluation, with the
  means since the line before.

A line of `metrics.jsonl` has these keys.

- `step`, `epoch`, `learning_rate`, and `gradient_norm` before clipping. With a model for each task, steps
  count on from one model to the next.
- `loss`, the weighted sum of all terms; `loss/TASK`, without its weight; and `weight/TASK`, from the
  balancer.
- At evaluations `dev/TASK/METRIC`, and `dev`, the mean that picks the best checkpoint.
- `speed/step_seconds` and `speed/tokens_per_second`, without padding, compiling and evaluation.
- `speed/model_tflops`: six operations for each token and each weight that its task reads, apart from the
  embedding, attention's scores and any second pass. `speed/mfu` is its share of the bfloat16 peak of an
  A100, H100, H200 or TPU v4 to v6e, and `speed/device_memory_gb` the most that an accelerator has used.
- Of mechanism B, `gate/M/N`: how far task M opens its first gate to task N, which starts at 0.5.
- Of mechanism D, `orthogonality`, and `overlap`, which lies between 0 and 1 and should fall.
- Of mechanism E, `adversarial`, `discriminator_accuracy`, and `shared_spread`, which falls towards 0 if the
  shared layer collapses.
- Of the JMT schedule, its penalty `anchor`.
- Of HTAN, the mean `distance` between tasks. The SPDNet is learning if `spd_objective` stands above
  `spd_objective_at_first`.
"""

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
    add("--num-processes", type=int, metavar="N", help="how many there are, with --coordinator")
    add("--process-id", type=int, metavar="I", help="this one's number, from 0")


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
