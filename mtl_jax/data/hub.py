"""Reads a pretrained model's files. A `source` is a folder, a hub id, or `ID@REVISION`."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from mtl_jax.data import hub_tokenizer
from mtl_jax.data.hub_client import CONFIG, find_file, local_folder
from mtl_jax.errors import OfflineError, UserError

_TOKENIZER, _VOCABULARY, _TOKENIZER_CONFIG = "tokenizer.json", "vocab.txt", "tokenizer_config.json"
_ADDED_TOKENS = "added_tokens.json"
WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKEN_TABLE = re.compile(r"(^|\.)(word_embeddings|tok_embeddings|embed_tokens|wte|shared)\.weight$")


def model_folder(source: str) -> Path:
    """Returns the folder of a model's files. A hub model's config, tokenizer and weights are fetched first.

    Args:
        source: A folder, a hub id, or `ID@REVISION`.

    Example:
        folder = model_folder("sentence-transformers/all-MiniLM-L6-v2")
    """
    if folder := local_folder(source):
        return folder
    load_tokenizer(source)
    return _weight_paths(source)[0].parent


def model_files(folder: Path) -> list[Path]:
    """Returns the files in a model's folder that this module reads."""
    names = (CONFIG, _TOKENIZER, _VOCABULARY, _TOKENIZER_CONFIG, _ADDED_TOKENS, _SHARD_INDEX)
    return [folder / name for name in names if (folder / name).is_file()] + _weight_paths(str(folder))


def load_model_config(source: str) -> dict[str, Any]:
    """Returns a model's config.json. Nothing else is downloaded, so an unfit model is refused quickly."""
    if find_file(source, CONFIG) is None:
        raise UserError(f"{source} has no {CONFIG}. Name a folder written by `save_pretrained`.")
    return _load_dict(source, CONFIG)


def load_json(source: str, file: str) -> Any:
    """Returns what one of a model's JSON files holds, or None if the model has no such file."""
    if (path := find_file(source, file)) is None:
        return None
    with _reading(path):
        return json.loads(path.read_text(encoding="utf-8"))


def load_tokenizer(source: str) -> tokenizers.Tokenizer:
    """Returns a model's tokenizer as Transformers builds it, but with no padding or truncation."""
    path = find_file(source, _TOKENIZER) or find_file(source, _VOCABULARY)
    if path is None:
        raise UserError(
            f"{source} has neither tokenizer.json nor vocab.txt. Write the first with Transformers: "
            "`AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER)`, and name that folder."
        )
    has_json = path.name == _TOKENIZER
    settings, config = _load_dict(source, _TOKENIZER_CONFIG), _load_dict(source, CONFIG)
    hub_tokenizer.check_class(source, settings, config, has_json)
    with _reading(path):
        if has_json:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        else:
            tokenizer = tokenizers.Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(str(path)).to_str())
    with _reading(path.with_name(_TOKENIZER_CONFIG)):
        added = _added_tokens(source, settings, has_json)
        return hub_tokenizer.apply_settings(tokenizer, settings, config, added)


def load_token_table(source: str) -> np.ndarray:
    """Returns a model's token vectors, float32 [vocabulary, width]. No other tensor is read."""
    tables = load_tensors(source, lambda name: bool(_TOKEN_TABLE.search(name)))
    if not tables:
        raise UserError(f"The weights of {source} hold no token table. Name a text model, such as BERT.")
    return next(iter(tables.values()))


def load_tensors(
    source: str, wanted: Callable[[str], bool], file: str | None = None
) -> dict[str, np.ndarray]:
    """Returns those of a model's tensors whose names are wanted, as float32. `file` names a further file."""
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    import safetensors

    paths, tensors = [find_file(source, file)] if file else _weight_paths(source), {}
    for path in paths:
        if path is None:
            raise UserError(
                f"{source} lacks {file}. Pickled weights are never read, so save the model again."
            )
        with _reading(path), safetensors.safe_open(path, framework="numpy") as opened:
            for name in filter(wanted, opened.keys()):
                tensors[name] = opened.get_tensor(name).astype(np.float32, copy=False)
    return tensors


def _added_tokens(source: str, settings: dict[str, Any], has_json: bool) -> dict[int, dict[str, Any]]:
    """Returns the arguments of each `AddedToken` by its id, from the settings or else added_tokens.json."""
    if "added_tokens_decoder" in settings:
        return {int(index): token for index, token in settings["added_tokens_decoder"].items()}
    try:
        ids = _load_dict(source, _ADDED_TOKENS)
    except OfflineError:
        if has_json:  # `save_pretrained` writes the added tokens into tokenizer.json too.
            return {}
        raise
    special = hub_tokenizer.special_tokens(settings)
    return {
        index: {"content": token, "special": token in special, "normalized": token not in special}
        for token, index in ids.items()
    }


def _weight_paths(source: str) -> list[Path]:
    """Returns the one file of a model's weights, or all of its shards."""
    if path := find_file(source, WEIGHTS):
        return [path]
    if index := find_file(source, _SHARD_INDEX):
        with _reading(index):
            names = sorted(
                {Path(name).name for name in load_json(source, _SHARD_INDEX)["weight_map"].values()}
            )
        shards = [shard for name in names if (shard := find_file(source, name))]
        if shards and len(shards) == len(names):
            return shards
    raise UserError(
        f"{source} has no {WEIGHTS}, or lacks some of its shards. Pickled weights are never read. Convert "
        "them with Transformers: `AutoModel.from_pretrained(...).save_pretrained(FOLDER)`, and name that "
        "folder."
    )


def _load_dict(source: str, file: str) -> dict[str, Any]:
    """Returns the object in one of a model's JSON files, or an empty one if there is no such file."""
    with _reading(Path(source, file)):
        return {**(load_json(source, file) or {})}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turns any error in the block into a `UserError` that names the file."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The Rust readers raise plain exceptions.
        raise UserError(
            f"Cannot read {path}: {error}. Copy or download it again (in a Git clone: `git lfs pull`)."
        ) from error
