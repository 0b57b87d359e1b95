"""`mtl-jax plan`: says whether a config fits an accelerator.

A step fits if it needs no more than the three quarters of a GPU's memory that JAX reserves, or the share in
`XLA_PYTHON_CLIENT_MEM_FRACTION`. Its launches are the instructions of the optimised program, with a loop's
body counted once for each iteration. At an LSTM's sizes, launching a kernel costs more than its arithmetic.
`plan` does no autotuning and never plans for cuDNN's kernels, so a real GPU may differ.
"""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.errors import UserError
from mtl_jax.planning.accelerators import ACCELERATORS, accelerator

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--accelerator", required=True, metavar="NAME", help=", ".join(ACCELERATORS))
    parser.add_argument("--devices", type=int, default=1, metavar="N", help="how many of them; 1 by default")
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    parser.add_argument("--dump", type=Path, metavar="DIR", help="write the optimised HLO as DIR/step.hlo")


def run(arguments: argparse.Namespace) -> None:
    target, config = accelerator(arguments.accelerator), config_from(arguments)
    if arguments.devices < 1:
        raise UserError("--devices takes a positive number.")
    if arguments.dump:
        _write(arguments.dump, "")  # Fails now rather than after minutes of compiling.
    if {"cudnn", "splash"} & {config.model.lstm_kernel, config.model.attention_kernel}:
        logger.warning("Fused kernels are tried only on the device itself, so this plan is for our own.")

    import jax

    jax.config.update("jax_platforms", "cpu")  # Any real accelerator is left alone.
    jax.config.update("jax_enable_compilation_cache", False)  # What is compiled here cannot be loaded.
    from mtl_jax.planning.steps import plan

    estimate, hlo = plan(config, target, arguments.devices)
    if arguments.dump:
        _write(arguments.dump, hlo)
    print(json.dumps(estimate) if arguments.json else describe(estimate))


def _write(folder: Path, hlo: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "step.hlo").write_text(hlo)
    except OSError as error:
        raise UserError(f"Cannot write to --dump {folder}: {error.strerror}. Name another folder.") from None


def describe(estimate: dict[str, Any]) -> str:
    """Returns in sentences what `planning.steps.plan` estimated."""
    needed = f"{_gb(estimate['memory_bytes'])} of" if estimate["memory_bytes"] else "more than"
    lines = [
        f"The longest step {'fits' if estimate['fits'] else 'does not fit'} on {estimate['devices']} × "
        f"{estimate['accelerator']}. A batch has {estimate['batch_size']} rows of {estimate['length']} "
        "tokens.",
        f"Memory on each device: {needed} the {_gb(estimate['usable_bytes'])} that JAX may use. "
        f"Parameters and optimiser state take {_gb(estimate['state_bytes'])}.",
    ]
    if most := estimate["kernel_launches"]:
        usual = estimate["usual_kernel_launches"]
        occasional = f", or {most:,} in a step that also does occasional work, such as the SPDNet's update"
        lines.append(f"Kernel launches: {usual:,}{occasional if most > usual else ''}.")
        if estimate["open_loop"]:
            lines.append("A loop of varying length, such as that over episodes, is counted as one trip.")
    if instead := estimate["instead"]:
        flags = " ".join(f"--set {key}={value}" for key, value in instead["set"].items())
        lines.append(f"The same step fits, in {_gb(instead['memory_bytes'])}, with: {flags}")
    elif not estimate["fits"]:
        lines.append(
            "No smaller batch fits. Lower data.max_length or the model's size, set "
            "model.remat=true, or choose a larger accelerator."
        )
    return "\n".join(lines)


def _gb(count: int) -> str:
    return f"{count / 1e9:,.2f} GB"
