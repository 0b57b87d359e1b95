"""The arguments that several commands share."""

import argparse
from typing import Any

from mtl_jax.config import Config, TaskConfig, load_config, override
from mtl_jax.errors import UserError


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds CONFIG, `--task` and `--set`, which `config_from` reads."""
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help="a Python file, or a shipped config's name")
    add("--task", action="append", default=[], metavar="NAME=PATH", help="add a task from a file or a folder")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a config key")


def split_pair(text: str, flag: str, form: str) -> tuple[str, str]:
    """Splits a flag's `NAME=VALUE`. `form` shows in the error what the flag takes."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise UserError(f"{flag} takes {form}, not {text!r}.")
    return name, value


def config_from(arguments: argparse.Namespace) -> Config:
    """Returns the named config with the tasks of `--task`, and then the changes of `--set`."""
    sets_tasks = any(text.startswith("tasks") for text in arguments.set)
    if arguments.config is None and not arguments.task and not sets_tasks:
        raise UserError("Name a config, such as quickstart, or give your own data with --task NAME=PATH.")
    config = load_config(arguments.config)
    tasks = dict(config.tasks)
    for text in arguments.task:
        name, path = split_pair(text, "--task", "NAME=PATH")
        if name in tasks:
            raise UserError(f"There are two tasks named {name!r}. Give each its own name.")
        tasks[name] = TaskConfig(path=path)
    config = override(config.model_copy(update={"tasks": tasks}), {})  # This checks the tasks' names.
    return override(config, dict(split_pair(text, "--set", "KEY=VALUE") for text in arguments.set))


def add_module_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--module", action="append", default=[], help="a module of your own that the run was trained with"
    )


def add_step_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step", type=int, metavar="N", help="the checkpoint of this step, not the best on dev"
    )


def model_from(arguments: argparse.Namespace, compile: bool = False) -> Any:
    """Returns the model that RUN names. JAX is imported and configured only if the model needs it."""
    from mtl_jax.inference.loading import is_onnx, load
    from mtl_jax.runs.storage import open_store
    from mtl_jax.system.runtime import configure

    if not is_onnx(store := open_store(arguments.run)):
        configure()
    return load(store, arguments.module, compile=compile)


def add_out_of_scope_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out-of-scope",
        metavar="FILE",
        help="texts that no answer fits, from which to learn when to abstain",
    )


def with_out_of_scope(model: Any, file: str | None, tasks: list[str] | None = None) -> Any:
    """Returns the model, after it has read the texts in the file of `--out-of-scope`, if there is one."""
    from mtl_jax.data.files.inputs import open_inputs

    if file is None:
        return model
    inputs = open_inputs(file, model.select(tasks), [], TaskConfig(), named=tasks is not None)
    rows = [items for items, _ in inputs.rows]
    for at, view in enumerate(inputs.views):
        model = model.with_out_of_scope([items[at] for items in rows], [task.name for task in view])
    return model
