"""Changing a config by dotted keys, with errors that name the nearest right key."""

import functools
import json
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from mtl_jax.config.data import TaskConfig
from mtl_jax.config.experiment import Config
from mtl_jax.config.section import Section
from mtl_jax.errors import UserError, require, suggest


def walk_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yields every dotted leaf key with its field. NAME stands for a task's name."""
    for name, field in section.model_fields.items():
        if inner := _section_type(field.annotation):
            yield from walk_keys(inner, f"{prefix}{name}.")
        elif name == "tasks" and section is Config:
            yield from walk_keys(typing.get_args(field.annotation)[1], "tasks.NAME.")
        else:
            yield prefix + name, field


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """Returns a copy of `config` with some keys changed.

    Args:
        config: The config to start from.
        changes: Values by dotted key. Strings are read as on the command line.

    >>> override(Config(), {"train.epochs": "3"}).train.epochs
    3
    """
    require(config, Config, "The config must be an mtl_jax.Config, such as load_config gives")
    require(changes, Mapping, "Overrides come as a dict, such as {'train.epochs': 3}")
    tree = config.model_dump(exclude_unset=True)  # So the copy, too, knows which keys were left out.
    for key, value in changes.items():
        path, annotation = _locate(str(key), tree.get("tasks", {}))
        if path[0] == "auxiliary" and len(path) > 2:  # An entry whose default is a data set.
            default = getattr(config.auxiliary, path[1]).model_dump(exclude_unset=True)
            entry = tree.setdefault("auxiliary", {}).setdefault(path[1], default)
            if path[-1] == "path" and not entry.get("path") and f"auxiliary.{path[1]}.dataset" not in changes:
                entry["dataset"] = None
        parent = tree
        for name in path[:-1]:
            if not isinstance(parent.get(name), dict):
                parent[name] = {}
            parent = parent[name]
        parent[path[-1]] = _parse(value, annotation) if isinstance(value, str) else value
    return validate(tree)


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """Returns a copy of `config` with values as `flatten` gives them, of which none is parsed."""
    tree = config.model_dump(exclude_unset=True)
    for key, value in values.items():
        *parents, name = _locate(key, config.tasks)[0]
        functools.reduce(lambda node, part: node.setdefault(part, {}), parents, tree)[name] = value
    return validate(tree)


def flatten(config: Config, given_only: bool = False) -> dict[str, Any]:
    """Returns the config's values by dotted key: all, or only those that were set, even if to a default."""

    def leaves(section: Section, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section:
            if given_only and name not in section.model_fields_set:
                continue
            if section is config and isinstance(value, Section):
                yield from leaves(value, f"{name}.")
            elif section is config and name == "tasks":
                for task, settings in value.items():
                    yield from leaves(settings, f"tasks.{task}.")
            else:
                yield prefix + name, value

    return dict(leaves(config, ""))


def type_of(config: Config, key: str) -> Any:
    """Returns a dotted key's type annotation. Raises `UserError` if there is no such key."""
    return _locate(key, config.tasks)[1]


def with_fallbacks(config: Config, values: Mapping[str, Any]) -> Config:
    """Returns a copy of `config` in which the keys that it leaves out have these values."""
    given = flatten(config, given_only=True)
    return with_values(config, {key: value for key, value in values.items() if key not in given})


def given_keys(config: Config) -> set[str]:
    """Returns the dotted keys that were set, even if to their defaults."""
    return set(flatten(config, given_only=True))


def validate_given(tree: Mapping[str, Any], given: Collection[str]) -> Config:
    """Returns the config that a whole tree describes, in which only these keys count as set."""
    config = validate(tree)
    tasks = Config(tasks=dict.fromkeys(config.tasks, TaskConfig()))
    defaults, values = flatten(tasks), flatten(config)
    return with_values(
        tasks, {key: values[key] for key in values if key in given or values[key] != defaults[key]}
    )


def validate(tree: Mapping[str, Any]) -> Config:
    """Returns the config that nested dicts describe, or raises `UserError` with each wrong key."""
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        raise UserError(explain(error)) from None


def explain(error: pydantic.ValidationError) -> str:
    """Returns a validation error as a message for users, with one line for each wrong key."""
    lines: dict[str, str] = {}
    keys = list(_fields())
    for problem in error.errors():
        # A union reports once per member, under a name that is no key.
        key = ".".join(str(part) for part in problem["loc"] if not _names_a_type(part))
        if problem["type"] == "extra_forbidden":
            known = keys if "." in key else sorted({part for name in keys for part in name.split(".")})
            message = f"{key} is not a config key. {suggest(key, known)}"
        elif problem["type"] == "value_error":
            message = f"{key + ': ' if key else ''}{problem['msg'].removeprefix('Value error, ')}"
        else:
            message = f"{key} cannot be {problem['input']!r}. {problem['msg']}."
        lines.setdefault(key, message)
    return "\n".join(lines.values())


def _names_a_type(part: str | int) -> bool:
    return isinstance(part, int) or part in ("str", "int", "float", "bool") or "[" in part


def _section_type(annotation: Any) -> type[Section] | None:
    is_class = typing.get_origin(annotation) is None and isinstance(annotation, type)
    return annotation if is_class and issubclass(annotation, Section) else None


@functools.cache
def _fields() -> dict[str, FieldInfo]:
    return dict(walk_keys())


def _locate(key: str, tasks: Collection[str]) -> tuple[list[str], Any]:
    """Returns the path of `key` in the tree, and its type. Names of tasks and labels may hold dots."""
    fields = _fields()
    general, path = key, key.split(".")
    if key.startswith("tasks.") and len(path) > 2:
        named = [name for name in tasks if key.startswith(f"tasks.{name}.")]
        name = max(named, key=len, default=path[1])
        rest = key.removeprefix(f"tasks.{name}.")
        if not named and rest not in ("path", "dataset", "train"):
            raise UserError(f"{key}: there is no task {name!r}. {suggest(name, tasks)}")
        general, path = f"tasks.NAME.{rest}", ["tasks", name, *rest.split(".")]
    if general in fields:
        return path, fields[general].annotation
    if key in ("auxiliary.treebank", "auxiliary.chunks"):
        return path, Any
    for known, field in fields.items():
        if general.startswith(known + ".") and "dict" in str(field.annotation):
            return [*path[: known.count(".") + 1], general.removeprefix(known + ".")], Any
    same_leaf = [known for known in fields if known.endswith("." + path[-1])]
    hint = f"Did you mean {same_leaf[0]!r}?" if same_leaf else suggest(general, fields)
    raise UserError(f"{key} is not a config key. {hint}")


def _parse(text: str, annotation: Any) -> Any:
    """Parses `none`, lists and JSON in a command line's value. Pydantic converts numbers by itself."""
    options = (annotation, *typing.get_args(annotation))
    origins = {typing.get_origin(option) for option in options}
    if type(None) in options and text.lower() in ("none", "null") and not _is_choice(text, options):
        return None
    if annotation is Any or (text[:1] in ("[", "{") and origins & {tuple, dict}):
        try:
            return json.loads(text)
        except ValueError:
            return text
    if tuple in origins and ("," in text or typing.get_origin(annotation) is tuple):
        return tuple(part.strip() for part in text.split(",") if part.strip())
    return text


def _is_choice(text: str, options: tuple[Any, ...]) -> bool:
    return any(text in typing.get_args(option) for option in options)
