"""What a failed read or write means: damage to what is stored, or storage that does not serve it now."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator

from mtl_jax.errors import RunError, UserError

ABSENT = (FileNotFoundError, NotADirectoryError)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)  # From parsing what has the wrong shape.
_CLIENTS = ("gcsfs", "aiohttp", "google.auth", "google.api_core")  # Their errors are no `OSError`.
# TensorStore raises only `ValueError`, and so does gcsfs for a status of 400.
_UNSERVED = re.compile(
    r"^(UNAVAILABLE|ABORTED|CANCELLED|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|UNAUTHENTICATED"
    r"|Bad Request):|^Bucket is requester pays|http_response_code=|curl_code=|os_error_code='(?!2')"
)
_DENIED = re.compile(r"^(Forbidden|PERMISSION_DENIED|UNAUTHENTICATED):")
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EAGAIN, errno.EBUSY)


class StorageError(UserError):
    """The storage refused or did not answer, which says nothing about what it holds."""

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause} {cure}".rstrip())
        self.cause = cause


class OutageError(StorageError, RunError):
    """A storage fault that is likely to pass."""


def damaged(place: object, error: Exception, cure: str = "Restore it from a copy.") -> UserError:
    """Returns the error for a stored file that cannot be parsed."""
    return UserError(f"{place} is damaged ({error}). {cure}")


def is_full_disk(error: BaseException | None) -> bool:
    """Returns whether a write ran out of space. Orbax's back end says so only in a ValueError's text."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def storage_fault(error: BaseException | None) -> BaseException | None:
    """Returns the storage's own error among the causes of `error`, or None if there is none."""
    for cause in _causes(error):
        if (
            isinstance(cause, OSError | StorageError)
            or type(cause).__module__.startswith(_CLIENTS)
            or (isinstance(cause, ValueError) and _UNSERVED.search(str(cause)))
        ):
            return cause
    return None


def is_damage(error: BaseException) -> bool:
    """Returns whether a file was missing, could not be parsed or failed its checksum."""
    if fault := storage_fault(error):
        return isinstance(fault, (*ABSENT, IsADirectoryError))
    *_, first = _causes(error)
    return isinstance(first, _MALFORMED) or type(first) is UserError


@contextlib.contextmanager
def reading(place: object) -> Iterator[None]:
    """Turns a failed read into a `StorageError`, or into a plain `UserError` if the file is not there."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if not (fault := storage_fault(error)):
            raise
        if isinstance(fault, (*ABSENT, IsADirectoryError)):
            raise UserError(f"Cannot read {place}: {fault.strerror or 'No such file'}.") from None
        raise _explained(fault, "read", place) from None


@contextlib.contextmanager
def writing(place: object) -> Iterator[None]:
    """Turns a failed write into a `StorageError`, or into a `RunError` if the disk is full."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if is_full_disk(error):
            raise RunError(
                f"There is no space left to write {place}. What was saved before is intact: "
                f"free some space and run the same command again."
            ) from None
        if not (fault := storage_fault(error)):
            raise
        raise _explained(fault, "write", place) from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _explained(fault: BaseException, verb: str, place: object) -> StorageError:
    """Returns a `StorageError` with the cure for this fault."""
    cause = " ".join(str(fault).split())[:300].rstrip(".") or type(fault).__name__
    message, in_bucket = f"Cannot {verb} {place}: {cause}.", str(place).startswith("gs://")
    if in_bucket and _is_denial(fault):
        return StorageError(
            message,
            "Give this account the role Storage Object Admin on the bucket. Outside Google Cloud, "
            "sign in with `gcloud auth application-default login`; `gcloud auth login` is not enough.",
        )
    if in_bucket and isinstance(fault, FileNotFoundError):
        return StorageError(f"Cannot {verb} {place}: there is no such bucket.", "Check its name, or make it.")
    if not in_bucket and isinstance(fault, OSError) and fault.errno not in _PASSING:
        return StorageError(
            message, f"Choose a folder that you may {'write to' if verb == 'write' else verb}."
        )
    return OutageError(
        message, "What was saved before is intact: run the same command again when the storage answers."
    )


def _is_denial(fault: BaseException) -> bool:
    return (
        getattr(fault, "code", None) in (401, 403)
        or type(fault).__name__ in ("RefreshError", "DefaultCredentialsError")
        or bool(_DENIED.search(str(fault)))
    )
