"""Reads a pretrained model's files. A `source` is a folder, a hub id, or `ID@REVISION`."""

import contextlib
import functools
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from mtl_jax.data.hub_cache import CONFIG, NotFetched, fetch_optional, find_folder
from mtl_jax.data.hub_tokenizer import check_class
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

_TOKENIZER, _VOCABULARY, _TOKENIZER_CONFIG = "tokenizer.json", "vocab.txt", "tokenizer_config.json"
_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKEN_TABLE = re.compile(r"(^|\.)(word_embeddings|tok_embeddings|embed_tokens|wte|shared)\.weight$")


def model_folder(source: str) -> Path:
    """A local folder as it is, or the folder that holds a hub model's config, tokenizer and weights."""
    return find_folder(source, lambda folder: _has_tokenizer(folder) and _has_weights(folder), _model_files)


def load_model_config(source: str) -> dict[str, Any]:
    """A model's config.json. Nothing else is downloaded, so that an unfit model is refused quickly."""
    return _read_json(_config_folder(source) / CONFIG)


def load_optional(source: str, files: Sequence[str]) -> dict[str, Any]:
    """What those of a model's JSON `files` hold that it has. Raises `NotFetched` if that is not known."""
    folder = _config_folder(source)
    fetch_optional(source, folder, files)
    found = {}
    for file in files:
        if (path := folder / file).is_file():
            with _reading(path):
                found[file] = json.loads(path.read_text(encoding="utf-8"))
    return found


def load_tokenizer(source: str) -> tokenizers.Tokenizer:
    """A model's tokenizer, which neither pads nor truncates."""
    folder = find_folder(source, _has_tokenizer, _tokenizer_files)
    if not _has_tokenizer(folder):
        raise _no_tokenizer(str(folder))
    settings, path = _tokenizer_settings(source, folder), folder / _TOKENIZER
    config = _read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    check_class(source, settings, config, path.is_file())
    with _reading(path if path.is_file() else folder / _VOCABULARY):
        tokenizer = (
            tokenizers.Tokenizer.from_file(str(path)) if path.is_file() else _word_pieces(folder, settings)
        )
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


def _config_folder(source: str) -> Path:
    folder = find_folder(source, lambda folder: True, lambda source, offered: [])
    if not (folder / CONFIG).is_file():
        raise UserError(f"{folder} has no {CONFIG}. Name a folder written by `save_pretrained`.")
    return folder


def _tokenizer_settings(source: str, folder: Path) -> dict[str, Any]:
    """tokenizer_config.json. A cached copy may lack it, or tokenizer.json, though the model has them."""
    try:
        fetch_optional(source, folder, [_TOKENIZER_CONFIG])
    except NotFetched as error:
        if not (folder / _TOKENIZER).is_file():
            raise UserError(
                f"{error} That file says how to use {_VOCABULARY}. Run once with a connection, or name the "
                f"folder {folder} if the model has no such file."
            ) from error
        _warn_once(f"{error} So its {_TOKENIZER} is used unchecked. Run once with a connection.")
    else:
        with contextlib.suppress(NotFetched):  # `check_class` says whether the vocabulary will do.
            fetch_optional(source, folder, [_TOKENIZER])
    return _read_json(folder / _TOKENIZER_CONFIG) if (folder / _TOKENIZER_CONFIG).is_file() else {}


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _tokenizer_files(name: str, offered: list[str]) -> list[str]:
    if _TOKENIZER not in offered and _VOCABULARY not in offered:
        raise _no_tokenizer(name)
    main = _TOKENIZER if _TOKENIZER in offered else _VOCABULARY
    # The main file comes last, since its presence marks the download as complete.
    return [file for file in (_TOKENIZER_CONFIG, main) if file in offered]


def _model_files(name: str, offered: list[str]) -> list[str]:
    shards = [file for file in offered if re.fullmatch(r"model-\d+-of-\d+\.safetensors", file)]
    if _WEIGHTS not in offered and not (shards and _SHARD_INDEX in offered):
        raise _no_weights(name)
    return _tokenizer_files(name, offered) + ([_WEIGHTS] if _WEIGHTS in offered else [_SHARD_INDEX, *shards])


def _has_tokenizer(folder: Path) -> bool:
    return (folder / _TOKENIZER).is_file() or (folder / _VOCABULARY).is_file()


def _has_weights(folder: Path) -> bool:
    return all(path.is_file() for path in _weight_paths(folder))


def _weight_paths(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file() or not (folder / _SHARD_INDEX).is_file():
        return [folder / _WEIGHTS]
    with _reading(folder / _SHARD_INDEX):
        shards = _read_json(folder / _SHARD_INDEX)["weight_map"].values()
        return sorted({folder / Path(shard).name for shard in shards})


def _word_pieces(folder: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """BERT's tokenizer, for models that ship only its vocabulary."""
    built = tokenizers.BertWordPieceTokenizer(
        str(folder / _VOCABULARY),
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
