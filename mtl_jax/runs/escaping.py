"""Arrays are stored under their paths, and a task's name may hold what separates a path's parts."""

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
