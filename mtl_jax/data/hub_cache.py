"""From a folder's name or a hub id, `ID` or `ID@REVISION`, to a folder with the files that are needed."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

CONFIG = "config.json"
# Their absence is noted with any download, so that offline it is not taken for a download cut short.
_OFTEN_ABSENT = (
    "tokenizer.json",
    "tokenizer_config.json",
    "modules.json",
    "config_sentence_transformers.json",
)
_TIMEOUT_SECONDS = 10
_HUB_ID = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
# The hub resolves old ids such as `bert-base-uncased` by itself, but not these.
_SENTENCE_TRANSFORMERS = re.compile(r"(all|paraphrase|multi-qa)-[\w.-]+")


class NotFetched(UserError):
    """The cache lacks a file, and the hub did not give it."""


def find_folder(
    source: str, complete: Callable[[Path], bool], choose: Callable[[str, list[str]], list[str]]
) -> Path:
    """The folder of `source`. Unless its cached copy is `complete`, `choose` picks files to download."""
    if local := _local_folder(source):
        return local
    import huggingface_hub

    name, revision = _name_and_revision(source)
    with _asking_hub(name, revision):
        cached = huggingface_hub.try_to_load_from_cache(name, CONFIG, revision=revision)
        if isinstance(cached, str) and complete(Path(cached).parent):
            return Path(cached).parent
        offered = _offered(name, revision)
        if CONFIG not in offered:
            raise UserError(f"{name} has no {CONFIG}, so it is not a Transformers model. Choose another.")
        for file in [CONFIG, *choose(name, offered)]:
            if file.endswith(".safetensors"):
                logger.info("Downloading %s of %s", file, name)
            folder = Path(huggingface_hub.hf_hub_download(name, file, revision=revision)).parent
    for file in _OFTEN_ABSENT:
        if file not in offered:
            _note_absent(folder, file)
    return folder


def fetch_optional(source: str, folder: Path, files: Sequence[str]) -> None:
    """Adds to the folder of `source` those of `files` that the model has, or raises `NotFetched`.

    The cache also notes which it has not, so the hub is asked once.
    """
    if _local_folder(source):
        return
    import huggingface_hub

    # The folder's own commit: a branch may have moved on since the weights were fetched.
    name, commit = _name_and_revision(source)[0], folder.name
    unknown = [f for f in files if huggingface_hub.try_to_load_from_cache(name, f, revision=commit) is None]
    if not unknown:
        return
    try:
        offered = _offered(name, commit)
        for file in unknown:
            if file in offered:
                huggingface_hub.hf_hub_download(name, file, revision=commit)
            else:
                _note_absent(folder, file)
    except Exception as error:
        raise NotFetched(
            f"The cached copy of {source} lacks {unknown[0]}, and the hub did not give it: {_reason(error)}."
        ) from error


def _note_absent(folder: Path, file: str) -> None:
    """Leaves the hub client's own mark, which it writes only after a failed download."""
    mark = folder.parent.parent / ".no_exist" / folder.name / file
    with contextlib.suppress(OSError):  # A shared cache may be read-only.
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _local_folder(source: str) -> Path | None:
    path = Path(source).expanduser()
    if path.is_file():
        raise UserError(f"{source} is a file. Name the model's folder, {path.parent}, or a hub id.")
    return path if source and path.is_dir() else None


def _name_and_revision(source: str) -> tuple[str, str | None]:
    match = _HUB_ID.fullmatch(source)
    if not match or ".." in source or "--" in match[1]:
        raise UserError(
            f"{source!r} is neither a folder nor a hub id such as sentence-transformers/all-MiniLM-L6-v2."
            + " Only a hub id takes @REVISION, which is a commit, a tag or a branch." * ("@" in source)
        )
    name, revision = match.groups()
    return f"sentence-transformers/{name}" if _SENTENCE_TRANSFORMERS.fullmatch(name) else name, revision


def _offered(name: str, revision: str | None) -> list[str]:
    """Unlike a download, this does not retry for minutes when the hub is out of reach."""
    import huggingface_hub

    try:
        listing = huggingface_hub.model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
    except Exception as error:
        if revision is None or _status(error) != 404:
            raise
        _offered(name, None)  # An unknown model has the same status, and its own message.
        raise UserError(
            f"{name} has no revision {revision!r}. After the @, give a commit's full hash, a tag or a "
            "branch from the model's page on the hub."
        ) from error
    return [file.rfilename for file in listing.siblings or []]


@contextlib.contextmanager
def _asking_hub(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The hub client's HTTP library, and so its errors, vary by version.
        if (status := _status(error)) in (401, 403, 404):
            raise UserError(
                f"{name} is not a folder, and the hub offers no such model (HTTP {status}). Check the "
                "spelling and give the full id, such as sentence-transformers/all-MiniLM-L6-v2. For a "
                "private or gated model, set HF_TOKEN."
            ) from error
        raise UserError(
            f"{name}{f'@{revision}' if revision else ''} is not a folder, is not in the hub cache, and could "
            f"not be downloaded: {_reason(error)}. Check the connection and HF_HUB_OFFLINE, or copy the "
            "model here and name its folder."
        ) from error


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
