"""Escapes the keys of a tree of arrays, since a task's name may hold what separates the parts of a path."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote


def escape_keys(tree: Any) -> Any:
    return _renamed(tree, lambda key: quote(key, safe=" ").replace(".", "%2E"))


def unescape_keys(tree: Any) -> Any:
    return _renamed(tree, unquote)


def _renamed(tree: Any, rename: Callable[[str], str]) -> Any:
    if not isinstance(tree, dict):
        return tree
    return {rename(key): _renamed(value, rename) for key, value in tree.items()}
