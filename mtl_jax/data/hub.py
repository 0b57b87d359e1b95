"""The files of a pretrained model, from a folder or from the Hugging Face Hub."""

import contextlib
import json
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

_CONFIG = "config.json"
_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_TIMEOUT_SECONDS = 10
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
# The hub resolves old ids such as `bert-base-uncased` by itself, but not these.
_SENTENCE_TRANSFORMERS = re.compile(r"(all|paraphrase|multi-qa)-[\w.-]+")
_TOKEN_TABLE = re.compile(r"(^|\.)(word_embeddings|embed_tokens|wte|shared)\.weight$")


def model_folder(source: str) -> Path:
    """A local folder as it is, or the folder that holds a hub model's config, tokenizer and weights."""
    return _folder(source, lambda folder: _has_tokenizer(folder) and _has_weights(folder), _model_files)


def load_model_config(source: str) -> dict[str, Any]:
    """A model's config.json. Nothing else is downloaded, so that an unfit model is refused quickly."""
    folder = _folder(source, lambda folder: True, lambda source, offered: [])
    if not (folder / _CONFIG).is_file():
        raise UserError(f"{folder} has no {_CONFIG}. Name a folder written by `save_pretrained`.")
    return _read_json(folder / _CONFIG)


def load_tokenizer(source: str) -> tokenizers.Tokenizer:
    """A model's tokenizer, which neither pads nor truncates."""
    folder = _folder(source, _has_tokenizer, _tokenizer_files)
    if not _has_tokenizer(folder):
        raise _no_tokenizer(str(folder))
    path = folder / "tokenizer.json"
    with _reading(path if path.is_file() else folder / "vocab.txt"):
        tokenizer = tokenizers.Tokenizer.from_file(str(path)) if path.is_file() else _word_pieces(folder)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load_token_table(source: str) -> np.ndarray:
    """A model's token vectors, float32 [vocabulary, width]. No other tensor is read."""
    tables = load_tensors(source, lambda name: bool(_TOKEN_TABLE.search(name)))
    if not tables:
        raise UserError(f"The weights of {source} hold no token table. Name a text model, such as BERT.")
    return next(iter(tables.values()))


def load_tensors(source: str, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    """Those of a model's tensors whose names are wanted, as float32."""
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    import safetensors

    folder = model_folder(source)
    if not _has_weights(folder):
        raise _no_weights(str(folder))
    tensors = {}
    for path in _weight_paths(folder):
        with _reading(path), safetensors.safe_open(path, framework="numpy") as file:
            for name in filter(wanted, file.keys()):
                tensors[name] = file.get_tensor(name).astype(np.float32, copy=False)
    return tensors


def _folder(
    source: str, complete: Callable[[Path], bool], choose: Callable[[str, list[str]], list[str]]
) -> Path:
    """The folder of `source`. Unless its cached copy is `complete`, `choose` picks files to download."""
    path = Path(source).expanduser()
    if source and path.is_dir():
        return path
    if path.is_file():
        raise UserError(f"{source} is a file. Name the model's folder, {path.parent}, or a hub id.")
    if not _HUB_ID.fullmatch(source) or ".." in source or "--" in source:
        raise UserError(
            f"{source!r} is neither a folder nor a hub id such as sentence-transformers/all-MiniLM-L6-v2."
        )
    import huggingface_hub

    name = f"sentence-transformers/{source}" if _SENTENCE_TRANSFORMERS.fullmatch(source) else source
    with _asking_hub(name):
        cached = huggingface_hub.try_to_load_from_cache(name, _CONFIG)
        if isinstance(cached, str) and complete(Path(cached).parent):
            return Path(cached).parent
        # Unlike a download, this call does not retry for minutes when the hub is out of reach.
        listing = huggingface_hub.model_info(name, timeout=_TIMEOUT_SECONDS)
        offered = [file.rfilename for file in listing.siblings or []]
        if _CONFIG not in offered:
            raise UserError(f"{name} has no {_CONFIG}, so it is not a Transformers model. Choose another.")
        for file in [_CONFIG, *choose(name, offered)]:
            if file.endswith(".safetensors"):
                logger.info("Downloading %s of %s", file, name)
            downloaded = huggingface_hub.hf_hub_download(name, file)
    return Path(downloaded).parent


@contextlib.contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The hub client's HTTP library, and so its errors, vary by version.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise UserError(
                f"{name} is not a folder, and the hub offers no such model (HTTP {status}). Check the "
                "spelling and give the full id, such as sentence-transformers/all-MiniLM-L6-v2. For a "
                "private or gated model, set HF_TOKEN."
            ) from error
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(
            f"{name} is not a folder, is not in the hub cache, and could not be downloaded: {reason}. "
            "Check the connection and HF_HUB_OFFLINE, or copy the model here and name its folder."
        ) from error


def _tokenizer_files(name: str, offered: list[str]) -> list[str]:
    if "tokenizer.json" in offered:
        return ["tokenizer.json"]
    if "vocab.txt" not in offered:
        raise _no_tokenizer(name)
    # The vocabulary comes last, since its presence marks the download as complete.
    return [file for file in ("tokenizer_config.json", "vocab.txt") if file in offered]


def _model_files(name: str, offered: list[str]) -> list[str]:
    shards = [file for file in offered if re.fullmatch(r"model-\d+-of-\d+\.safetensors", file)]
    if _WEIGHTS not in offered and not (shards and _SHARD_INDEX in offered):
        raise _no_weights(name)
    return _tokenizer_files(name, offered) + ([_WEIGHTS] if _WEIGHTS in offered else [_SHARD_INDEX, *shards])


def _has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer.json").is_file() or (folder / "vocab.txt").is_file()


def _has_weights(folder: Path) -> bool:
    return all(path.is_file() for path in _weight_paths(folder))


def _weight_paths(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file() or not (folder / _SHARD_INDEX).is_file():
        return [folder / _WEIGHTS]
    with _reading(folder / _SHARD_INDEX):
        shards = _read_json(folder / _SHARD_INDEX)["weight_map"].values()
        return sorted({folder / Path(shard).name for shard in shards})


def _word_pieces(folder: Path) -> tokenizers.Tokenizer:
    """BERT's tokenizer, for models that ship only its vocabulary."""
    path = folder / "tokenizer_config.json"
    settings = _read_json(path) if path.is_file() else {}
    built = tokenizers.BertWordPieceTokenizer(
        str(folder / "vocab.txt"),
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    return tokenizers.Tokenizer.from_str(built.to_str())


def _read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        return {**json.loads(path.read_text(encoding="utf-8"))}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The Rust readers raise plain exceptions.
        raise UserError(
            f"Cannot read {path}: {error}. Copy or download it again (in a Git clone: `git lfs pull`)."
        ) from error


def _no_tokenizer(name: str) -> UserError:
    return UserError(
        f"{name} has neither tokenizer.json nor vocab.txt. Write the first with Transformers: "
        "`AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER)`, and name that folder."
    )


def _no_weights(name: str) -> UserError:
    return UserError(
        f"{name} has no {_WEIGHTS}, or lacks some of its shards. Pickled weights are never read. Convert "
        "them with Transformers: `AutoModel.from_pretrained(...).save_pretrained(FOLDER)`, and name that "
        "folder."
    )
