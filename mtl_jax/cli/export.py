"""`mtl-jax export`: writes a small folder or file for inference.

Every export has a model card in `README.md`, and `model.json` and `tokenizer.json`.

A JAX export adds `weights_N.safetensors` for each model, `task_N.jaxexport` with each task's function as
StableHLO, and `functions.json`, which describes the functions and how texts become tokens. If several
models serve, each has an export in `model_N/`, which its tasks name under `export`. An ensemble's members
are under `ensemble`, and its answer is their mean.

A function takes `tokens`, `marks` and `mask`, each [rows, windows * sentences, length] and padded on the
right. It pools a row's windows itself. A task that labels words takes one window, and one that marks spans
or parses also takes `starts` [rows, length], which is true at each word's first token. The outputs are
these.

- Classification: `probabilities`, in the order of `labels`. Multi-label adds `chosen`.
- Regression: `score`.
- Tagging: `tags`, as indices into `labels`, to be read at each word's first token.
- Parsing: `arcs`, the log-probabilities of each token's head with the root first, and `relations`, the best
  label of each arc.

An ONNX export adds `predictor.py` and `model.onnx`, a graph in the standard operations of opset 20. Its
inputs are the same four, and a row is one window. Its outputs are named `TASK/probabilities`, `TASK/tags`
or `TASK/score`, which is standardised by the task's `mean` and `std`. If a model needs several passes, the
input `part` chooses one. `networks` in `model.json` has each task's parts and outputs.
"""

import argparse
import logging

from mtl_jax.cli.options import add_module_argument, add_step_argument
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add(
        "--out",
        required=True,
        metavar="FOLDER",
        help="a new folder, a file NAME.zip, or an export to replace",
    )
    formats = "onnx runs without JAX; transformers is the encoder alone (default: jax)"
    add("--format", choices=["jax", "onnx", "transformers"], default="jax", help=formats)
    add("--int8", action="store_true", help="for onnx: store and multiply large weights in 8 bits")
    add("--max-loss", type=float, default=0.01, metavar="X", help="that a score may fall (default: 0.01)")
    add("--task", metavar="NAME", help="for transformers: whose encoder, if each task has its own")
    add_step_argument(parser)
    add_module_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    source = (arguments.run, arguments.out, arguments.module)
    if arguments.format == "transformers":
        if arguments.int8:
            raise UserError("--int8 goes with --format onnx.")
        from mtl_jax.runs.encoder_export import export_encoder

        export_encoder(*source, step=arguments.step, task=arguments.task)
        logger.info(f"Wrote the encoder to {arguments.out}.")
        return
    if arguments.task:
        raise UserError("--task goes with --format transformers. Any other export serves all tasks.")
    from mtl_jax.shipping.exporting import export

    settings = {name: getattr(arguments, name) for name in ("format", "int8", "step", "max_loss")}
    changes = export(*source, **settings)
    print(*changes, sep="\n")
    logger.info(f"Exported {', '.join(change.task for change in changes)} to {arguments.out}.")
