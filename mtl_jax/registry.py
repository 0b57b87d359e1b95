"""Maps the names in a config to methods, encoders, kinds and the like. Users' modules add their own."""

import importlib
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Generic, TypeVar

import pydantic

from mtl_jax.errors import UserError, suggest

Made = TypeVar("Made")


class Registry(Generic[Made]):
    """Factories by name. Each keyword argument that has a default is the config key `options.NAME.KEY`."""

    def __init__(self, what: str, entries: Mapping[str, Any], supplied: Collection[str] = ()) -> None:
        """Makes a registry of the things that messages call `what`.

        An entry is a factory, or `module:name` to import on first use. `supplied` arguments are no keys.
        """
        self.what, self._supplied = what, supplied
        self._entries: dict[str, Any] = dict(entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, name: str) -> Callable[..., Made]:
        if name not in self:
            raise UserError(
                f"There is no {self.what} {name!r}. {suggest(name, self)} If it is your own, give its module "
                f"in `modules` or with --module."
            )
        if isinstance(self._entries[name], str):
            module, _, attribute = self._entries[name].partition(":")
            self._entries[name] = getattr(importlib.import_module(module), attribute)
        return self._entries[name]

    def register(self, name: str, factory: Callable[..., Made]) -> None:
        """Adds a factory under a free name, which must suit the config keys `options.NAME.KEY`."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise UserError(f"{name!r} cannot name a {self.what}. Use small letters, digits, - and _.")
        self.add(name, factory)

    def add(self, name: str, factory: Callable[..., Made]) -> None:
        """Adds a factory under any free name. Use it for what has no `options.NAME` keys."""
        # A module that is run twice, as in a notebook, may register its own factory again.
        if name in self and origin(self[name]) != origin(factory):
            raise UserError(f"There is already a {self.what} named {name!r}. Give yours another name.")
        self._entries[name] = factory

    def keys(self, name: str) -> dict[str, inspect.Parameter]:
        """Returns the factory's parameters that are config keys, by name."""
        parameters = inspect.signature(self[name]).parameters.values()
        optional = [parameter for parameter in parameters if parameter.default is not parameter.empty]
        return {parameter.name: parameter for parameter in optional if parameter.name not in self._supplied}

    def options(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the value of each of the factory's keys, from the `given` options or else its default."""
        return {
            key: _checked(f"{name}.{key}", given, parameter) for key, parameter in self.keys(name).items()
        }

    def create(self, name: str, given: Mapping[str, Any], /, **supplied: Any) -> Made:
        """Calls the factory with its options, and with those of the `supplied` arguments that it names."""
        named = inspect.signature(self[name]).parameters
        return self[name](**self.options(name, given), **{k: v for k, v in supplied.items() if k in named})


def origin(factory: object) -> tuple[object, object]:
    """Returns the module and name of a factory, which stay the same when its module is run again."""
    return getattr(factory, "__module__", None), getattr(factory, "__qualname__", factory)


def _checked(key: str, given: Mapping[str, Any], parameter: inspect.Parameter) -> Any:
    """Returns the `given` value of a key in the parameter's type, or else the parameter's default."""
    if key not in given:
        return parameter.default
    annotation = parameter.annotation
    if annotation is parameter.empty or isinstance(annotation, str):
        annotation = Any if parameter.default is None else type(parameter.default)
    try:
        return pydantic.TypeAdapter(annotation).validate_python(given[key])
    except pydantic.ValidationError as error:
        raise UserError(f"options.{key} cannot be {given[key]!r}. {error.errors()[0]['msg']}.") from None
