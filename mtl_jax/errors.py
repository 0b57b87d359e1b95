"""The errors that users are meant to read."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the cure."""

    status = 2


class RunError(UserError):
    """A run that began well and cannot go on: on a full disk, say."""

    status = 1


class ModelError(RunError):
    """This model cannot be trained as it is set up: it diverges, or does not fit in memory. Another might."""


class OfflineError(UserError):
    """A file has to be downloaded, and downloads are turned off or the machine has no network."""


class HubError(RunError):
    """The model hub did not answer, or kept refusing. The same command may succeed later."""


class Interrupted(KeyboardInterrupt):
    """Training saved a checkpoint and stopped because of a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.status = 128 + signal_number


def require(value: object, types: Any, rule: str) -> None:
    """Raises `UserError` with `rule` unless an argument from a user's program has one of the `types`."""
    if not isinstance(value, types):
        raise UserError(f"{rule}, not {reprlib.repr(value)}.")


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Returns a sentence with the nearest known name, or all of them if none is near."""
    names = list(known)
    nearest = difflib.get_close_matches(wrong, names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
