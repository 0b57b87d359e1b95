"""Finds a model's files in a folder or on the hub. `huggingface_hub` keeps the cache.

A file is there, or the model is known to lack it, or an error is raised. So no fault of the network
passes for a model without that file.
"""

import contextlib
import errno
import logging
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub  # It loads its parts on first use.

from mtl_jax.errors import HubError, OfflineError, UserError
from mtl_jax.system.places import downloads_allowed

logger = logging.getLogger(__name__)

CONFIG = "config.json"
_TIMEOUT_SECONDS = 10
_PAUSES = (1, 2, 4, 8)  # Seconds between tries, where the hub names none.
_PATIENCE_SECONDS = 600  # The hub counts requests in windows of five minutes.
_HUB_ID = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
# The hub resolves old ids such as `bert-base-uncased` by itself, but not these.
_SENTENCE_TRANSFORMERS = re.compile(r"(all|paraphrase|multi-qa)-[\w.-]+")


def local_folder(source: str) -> Path | None:
    """Returns the folder that `source` names, or None if there is none."""
    path = Path(source).expanduser()
    if path.is_file():
        raise UserError(f"{source} is a file. Name the model's folder, {path.parent}, or a hub id.")
    return path if source and path.is_dir() else None


def find_file(source: str, file: str) -> Path | None:
    """Returns the path of one of a model's files, downloaded if need be, or None if the model lacks it.

    Raises:
        OfflineError: The cache cannot tell, and downloads are off or there is no network.
        HubError: The cache cannot tell, and the hub did not answer or kept refusing.
    """
    if folder := local_folder(source):
        return folder / file if (folder / file).is_file() else None
    name, revision = _name_and_revision(source)
    if (cached := huggingface_hub.try_to_load_from_cache(name, file, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    with _explaining_failure(name, revision, file):
        if file not in _list_files(name, _cached_commit(name, revision)):
            return None
        _require_downloads()
        if file.endswith(".safetensors"):
            logger.info("Downloading %s of %s", file, name)
        return Path(huggingface_hub.hf_hub_download(name, file, revision=_cached_commit(name, revision)))


def _name_and_revision(source: str) -> tuple[str, str | None]:
    match = _HUB_ID.fullmatch(source)
    if not match or ".." in source or "--" in match[1]:
        message = (
            f"{source!r} is neither a folder nor a hub id such as sentence-transformers/all-MiniLM-L6-v2."
        )
        if "@" in source:
            message += " Only a hub id takes @REVISION, which is a commit, a tag or a branch."
        raise UserError(message)
    name, revision = match.groups()
    return f"sentence-transformers/{name}" if _SENTENCE_TRANSFORMERS.fullmatch(name) else name, revision


def _cached_commit(name: str, revision: str | None) -> str | None:
    """Returns the commit of the cached copy, from which a branch may have moved on, or else `revision`."""
    config = huggingface_hub.try_to_load_from_cache(name, CONFIG, revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def _list_files(name: str, revision: str | None) -> list[str]:
    """Returns the names of a model's files. The hub's client retries its downloads, but not this request."""
    with contextlib.suppress(huggingface_hub.errors.CachedRepoTreeNotFoundError):
        return [file.path for file in huggingface_hub.get_cached_repo_tree(name, revision=revision)]
    _require_downloads()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for usual_pause in _PAUSES:
        try:
            return _request_listing(name, revision)
        except Exception as error:
            pause = _requested_pause(error) or usual_pause
            if not _may_pass(error) or time.monotonic() + pause > deadline:
                raise
            logger.warning("The hub did not list %s (%s). Trying again in %d s.", name, _reason(error), pause)
            time.sleep(pause)
    return _request_listing(name, revision)


def _request_listing(name: str, revision: str | None) -> list[str]:
    model = huggingface_hub.model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
    files = [file.rfilename for file in model.siblings or []]
    if CONFIG not in files:
        raise UserError(f"{name} has no {CONFIG}, so it is not a Transformers model. Choose another.")
    with huggingface_hub.utils.disable_progress_bars():
        # This puts the listing in the cache. It has no timeout, and hides a refusal if some copy is cached.
        huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=CONFIG)
    return files


def _require_downloads() -> None:
    if not downloads_allowed():
        raise huggingface_hub.errors.OfflineModeIsEnabled("MTL_JAX_OFFLINE is set")


@contextlib.contextmanager
def _explaining_failure(name: str, revision: str | None, file: str) -> Iterator[None]:
    """Turns the errors of the hub's client, and of the HTTP library below it, into ours."""
    model = f"{name}@{revision}" if revision else name
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if _is_offline(error):
            raise OfflineError(
                f"{model} is not a folder, its {file} is not in the hub cache, and this machine is offline "
                f"({_reason(error)}). Run once with a connection, or copy the model here and name its folder."
            ) from error
        response = _response(error)
        if response is None or response.status_code not in (401, 403, 404):
            raise HubError(
                f"The {file} of {model} could not be downloaded: {_reason(error)}. Run the same command "
                "again later. If this machine has no connection to the hub, set MTL_JAX_OFFLINE=1."
            ) from error
        if response.headers.get("X-Error-Code") == "RevisionNotFound":
            raise UserError(
                f"{name} has no revision {revision!r}. After the @, give a commit's full hash, a tag or a "
                "branch from the model's page on the hub."
            ) from error
        raise UserError(
            f"{model} is not a folder, and the hub offers no such model (HTTP {response.status_code}). Check "
            "the spelling and give the full id, such as sentence-transformers/all-MiniLM-L6-v2. For a "
            "private or gated model, set HF_TOKEN."
        ) from error


def _is_offline(error: BaseException) -> bool:
    """Returns whether downloads are off, or the machine has no name server or no route to the hub."""
    return any(
        isinstance(cause, huggingface_hub.errors.OfflineModeIsEnabled | socket.gaierror)
        or (isinstance(cause, OSError) and cause.errno in (errno.ENETUNREACH, errno.ENETDOWN))
        for cause in _causes(error)
    )


def _may_pass(error: BaseException) -> bool:
    """Returns whether the same request may succeed a little later."""
    if (response := _response(error)) is not None:
        return response.status_code in (408, 429) or response.status_code >= 500
    return not isinstance(error, UserError) and not _is_offline(error)


def _requested_pause(error: BaseException) -> int | None:
    """Returns the seconds that the hub asks a client to wait, if it does."""
    headers = getattr(_response(error), "headers", {})
    if (limit := huggingface_hub.utils.parse_ratelimit_headers(headers)) and not limit.remaining:
        return limit.reset_in_seconds + 1
    return int(headers["Retry-After"]) if headers.get("Retry-After", "").isdecimal() else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and those behind it, as far as the system's own."""
    while error is not None:
        yield error
        if isinstance(error, OSError) and error.errno:
            return
        error = error.__cause__ or error.__context__


def _response(error: BaseException) -> Any:
    return next((cause.response for cause in _causes(error) if hasattr(cause, "response")), None)


def _reason(error: BaseException) -> str:
    if (response := _response(error)) is not None:
        return f"HTTP {response.status_code}"
    *_, root = _causes(error)
    return str(root).strip().partition("\n")[0].rstrip(".") or type(root).__name__
