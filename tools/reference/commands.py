"""The page of commands, from their parsers and their modules' docstrings."""

import argparse
import signal
from collections.abc import Iterator

from mtl_jax.cli import COMMANDS, command_parser
from mtl_jax.errors import RunError, UserError
from tools.reference.markdown import code, page, table

STATUSES = {
    0: "The command did its work.",
    RunError.status: "Work that began well could not go on, as on a full disk, or a study has a failed run.",
    UserError.status: "The command, the config or the data has a mistake. The message names the cure.",
    128 + signal.SIGINT: "Ctrl-C stopped it. Training has saved a checkpoint.",
    128 + signal.SIGPIPE: "The program that read its output has closed the pipe.",
    128 + signal.SIGTERM: "SIGTERM stopped it. Training has saved a checkpoint.",
}
VARIABLES = {
    "MTL_JAX_DATA": "The folder with your own copies of public data sets.",
    "MTL_JAX_CACHE": "The cache of data, vectors and compiled steps, by default `mtl_jax` in your user cache "
    "folder. Only you can enter it.",
    "MTL_JAX_OFFLINE": "With 1, no data set, vector file or hub model is downloaded.",
    "MTL_JAX_BFLOAT16": "With 0, `model.dtype=auto` trains in float32 on any hardware.",
    "MTL_JAX_HEARTBEAT_SECONDS": "How long hosts wait for one that has died. The default is 100.",
    "MTL_JAX_ALLOW_CPUS": "With 1, the Slurm script trains even if a task sees no GPU.",
    "JAX_NUM_CPU_DEVICES": "How many devices a CPU counts as. The default is one for each core, up to four.",
    "JAX_COMPILATION_CACHE_DIR": "Another place for the compiled steps.",
    "HF_HOME, HF_TOKEN, HF_HUB_OFFLINE": "They work as in Hugging Face's own libraries.",
    "MLFLOW_TRACKING_URI, MLFLOW_EXPERIMENT_NAME": "MLflow's store and experiment, by default `mtl_jax`.",
    "WANDB_API_KEY, WANDB_MODE, WANDB_PROJECT": "The account, mode and project of Weights & Biases.",
    "RAY_ADDRESS": "The cluster that `--executor ray` joins. By default that of this machine.",
    "TFDS_DATA_DIR": "Where `tfds:` sets are looked for. The default is `~/tensorflow_datasets`.",
}


def commands_page() -> str:
    blocks = ["`mtl-jax COMMAND --help` prints the same about each command."]
    for name in COMMANDS:
        parser = command_parser(name)
        blocks += [f"## {name}", *_described(parser, COMMANDS[name]), parser.epilog or ""]
    statuses = table(["Status", "Meaning"], [(str(status), text) for status, text in STATUSES.items()])
    variables = table(["Variable", "Meaning"], [(code(n.split(", ")), text) for n, text in VARIABLES.items()])
    return page("Commands", [*blocks, "## Exit statuses", statuses, "## Environment variables", variables])


def _described(parser: argparse.ArgumentParser, summary: str) -> Iterator[str]:
    """Yields a parser's summary and its table of arguments, and then the same for each of its actions."""
    yield f"Use `{parser.prog}` to {summary}."
    actions = [action for action in parser._actions if action.dest != "help"]
    if plain := [action for action in actions if not isinstance(action, argparse._SubParsersAction)]:
        yield table(["Argument", "Meaning"], [(code([_usage(action)]), _meaning(action)) for action in plain])
    for action in actions:
        for choice in action._choices_actions if isinstance(action, argparse._SubParsersAction) else ():
            yield from _described(action.choices[choice.dest], choice.help or "")  # type: ignore[index]


def _usage(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    return f"{', '.join(action.option_strings)} {value}".strip().replace(" | ", "|").replace("|", " or ")


def _meaning(action: argparse.Action) -> str:
    text = action.help or ""
    sentence = f"{text[0].upper()}{text[1:]}." if text else ""
    choices = f" Choices: {code(action.choices)}." if action.choices and "one of" not in text else ""
    return sentence + choices + (" Required." if action.required and action.option_strings else "")
