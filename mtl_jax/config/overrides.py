"""Changing a config by dotted keys, with errors that name the nearest right key."""

import json
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from mtl_jax.config.experiment import Config
from mtl_jax.config.section import Section
from mtl_jax.errors import UserError, require, suggest


def walk_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every leaf key, with NAME standing for a task's name."""
    for name, field in section.model_fields.items():
        if inner := _section_type(field.annotation):
            yield from walk_keys(inner, f"{prefix}{name}.")
        elif name == "tasks" and section is Config:
            yield from walk_keys(typing.get_args(field.annotation)[1], "tasks.NAME.")
        else:
            yield prefix + name, field


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy with `changes` such as `{"train.epochs": 3}`. Strings are read as on the command line."""
    require(config, Config, "The config must be an mtl_jax.Config, such as load_config gives")
    require(changes, Mapping, "Overrides come as a dict, such as {'train.epochs': 3}")
    tree, given = config.model_dump(), given_keys(config)
    for key, value in changes.items():
        path, annotation = _locate(str(key), tree)
        given |= {path[0], ".".join(path[:2])}
        parent = tree
        for name in path[:-1]:
            if not isinstance(parent.get(name), dict):
                parent[name] = {}
            parent = parent[name]
        replacing = path[0] == "auxiliary" and path[-1] == "path" and parent.get("path") is None
        if replacing and f"{key.removesuffix('path')}dataset" not in changes:
            parent["dataset"] = None  # The user's files take the place of the default data set.
        parent[path[-1]] = _parse(value, annotation) if isinstance(value, str) else value
    return validate_given(tree, given)


def validate_given(tree: Mapping[str, Any], given: Collection[str]) -> Config:
    """`validate` would count every key of a whole tree among the `given_keys`."""
    config = validate(tree)
    for prefix, section in _sections(config):
        section.model_fields_set.intersection_update({n for n, _ in section if prefix + n in given})
    return config


def given_keys(config: Config) -> set[str]:
    """The keys that were set, even if to their defaults. Those inside tasks are not listed."""
    return {prefix + name for prefix, section in _sections(config) for name in section.model_fields_set}


def _sections(config: Config) -> list[tuple[str, Section]]:
    return [("", config), *((f"{name}.", own) for name, own in config if isinstance(own, Section))]


def validate(tree: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        raise UserError(explain(error)) from None


def explain(error: pydantic.ValidationError) -> str:
    lines: dict[str, str] = {}
    keys = [key for key, _ in walk_keys()]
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


def _locate(key: str, tree: Mapping[str, Any]) -> tuple[list[str], Any]:
    """The path of `key` in the tree and the type it takes. Names of tasks and labels may hold dots."""
    fields = dict(walk_keys())
    general, path = key, key.split(".")
    if key.startswith("tasks.") and len(path) > 2:
        named = [name for name in tree["tasks"] if key.startswith(f"tasks.{name}.")]
        name = max(named, key=len, default=path[1])
        rest = key.removeprefix(f"tasks.{name}.")
        if not named and rest not in ("path", "dataset", "train"):
            raise UserError(f"{key}: there is no task {name!r}. {suggest(name, tree['tasks'])}")
        general, path = f"tasks.NAME.{rest}", ["tasks", name, *rest.split(".")]
    if general in fields:
        return path, fields[general].annotation
    for known, field in fields.items():
        if general.startswith(known + ".") and "dict" in str(field.annotation):
            return [*path[: known.count(".") + 1], general.removeprefix(known + ".")], Any
    same_leaf = [known for known in fields if known.endswith("." + path[-1])]
    hint = f"Did you mean {same_leaf[0]!r}?" if same_leaf else suggest(general, fields)
    raise UserError(f"{key} is not a config key. {hint}")


def _parse(text: str, annotation: Any) -> Any:
    """Pydantic turns digits into numbers by itself; this adds none, lists and JSON."""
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
