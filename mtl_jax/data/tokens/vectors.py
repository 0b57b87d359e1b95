"""Pretrained word vectors: GloVe and word2vec text files, and the token tables of hub models."""

import contextlib
import gzip
import itertools
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax.data.tokens.tokenizer import SEPARATOR, UNKNOWN, Tokenizer, words_by_frequency
from mtl_jax.errors import UserError
from mtl_jax.system.cache import cached_arrays, digest, pack_words, unpack_words

HUB = "hub:"
_NUMBER = re.compile(rb"[-+]?(?:\.?\d\S*|nan|inf)", re.IGNORECASE)


def find_vector_file(name: str) -> Path:
    """Returns the file that `model.vectors` names: a path, or GloVe vectors, which are fetched if need be."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    from mtl_jax.data.public import find_vectors

    if path := find_vectors(name):
        return path
    raise UserError(
        f"model.vectors: there is no file {name}. Give a GloVe or word2vec text file, "
        f"a name such as glove.6B.50d, hub:ID or none."
    )


def is_lowercase(path: Path) -> bool:
    """Returns whether texts must be lower-cased to find their words in this file."""
    words = [word for _, word, _ in itertools.islice(_entries(path), 1000) if word.isalpha()]
    return sum(word != word.lower() for word in words) <= len(words) // 100


def read_vectors(path: Path, wanted: Collection[str], first: int) -> tuple[list[str], np.ndarray]:
    """Returns the file's `first` words and any later ones in `wanted`, and their vectors [words, width]."""

    def parse() -> dict[str, np.ndarray]:
        rows: dict[str, np.ndarray] = {}
        for rank, (line, word, numbers) in enumerate(_entries(path)):
            if (rank < first or word in wanted) and word not in rows and word not in (UNKNOWN, SEPARATOR):
                rows[word] = _parse_vector(numbers, path, line)
        if not rows:
            raise UserError(f"{path} has a vector for none of the training words. Check model.vectors.")
        return {"words": pack_words(rows), "vectors": np.stack(list(rows.values()))}

    stat = path.stat()
    key = [str(path.resolve()), f"{stat.st_size} {stat.st_mtime_ns} {first}", digest(sorted(wanted))]
    arrays = cached_arrays(key, parse)
    return unpack_words(arrays["words"]), arrays["vectors"]


def hub_vectors(source: str, width: int | None, ids: np.ndarray | None = None) -> np.ndarray:
    """Returns a model's token table, or its rows `ids`, centred and with a spread of 0.5 to suit an LSTM."""
    from mtl_jax.data.hub import load_token_table

    table = load_token_table(source)
    table = table if ids is None else table[ids]
    table = table - table.mean(0)
    if width is not None and width > table.shape[1]:
        raise UserError(f"{source} has {table.shape[1]}-d vectors. Lower model.embedding_size or unset it.")
    if width is not None and width < table.shape[1]:
        table = table @ np.linalg.eigh(table.T @ table)[1][:, -width:]  # Its principal components.
    return (table * (0.5 / table.std())).astype(np.float32)


def coverage(vectors: str, texts: Sequence[str]) -> float | None:
    """Returns the share of the texts' tokens that have a vector in `vectors`, a file or `hub:ID`."""
    if vectors.startswith(HUB):
        from mtl_jax.data.hub import load_tokenizer

        tokenizer = Tokenizer(load_tokenizer(vectors.removeprefix(HUB)))
    else:
        path = find_vector_file(vectors)
        lowercase = is_lowercase(path)
        words, _ = read_vectors(path, set(words_by_frequency(texts, lowercase)), 1)
        tokenizer = Tokenizer.from_words(words, lowercase)
    ids, _ = tokenizer.encode(texts)
    return float((ids != tokenizer.unknown).mean()) if len(ids) else None


def _parse_vector(numbers: list[bytes], path: Path, line: int) -> np.ndarray:
    with contextlib.suppress(ValueError), np.errstate(over="ignore"):
        vector = np.array(list(map(float, numbers)), np.float32)
        if np.isfinite(vector).all():
            return vector
    raise UserError(
        f"{path}, line {line}: a word must be followed by finite numbers. Mend or delete the line."
    )


def _entries(path: Path) -> Iterator[tuple[int, str, list[bytes]]]:
    """Yields each line's number, word and unparsed numbers. A word may hold spaces."""
    width = 0
    for line, text in enumerate(_lines(path), start=1):
        text = text.removeprefix(b"\xef\xbb\xbf").rstrip()
        if not text:
            continue
        if not width:
            fields = text.split()
            if len(fields) == 2 and all(field.isdigit() for field in fields):  # word2vec's header.
                width = int(fields[1])
                continue
            # The word may hold spaces here too, so the numbers are counted from the right.
            width = sum(1 for _ in itertools.takewhile(_NUMBER.fullmatch, reversed(fields[1:])))
        word, *numbers = text.rsplit(None, width)
        if not numbers or len(numbers) < width:
            raise UserError(
                f"{path}, line {line}: expected a word and {width or 'its'} numbers. Vectors must be UTF-8 "
                f"text, as GloVe's are; convert a binary word2vec file to text first."
            )
        yield line, word.decode(errors="replace"), numbers


def _lines(path: Path) -> Iterator[bytes]:
    """Yields the lines of a plain, gzipped or zipped file."""
    try:
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            magic = file.peek(4)[:4]
            if magic[:2] == b"\x1f\x8b":
                file = stack.enter_context(gzip.open(file))
            elif magic == b"PK\x03\x04":
                archive = stack.enter_context(zipfile.ZipFile(file))
                names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
                if len(names) != 1:
                    raise UserError(f"{path} holds {len(names)} files. Unpack the one you want and name it.")
                file = stack.enter_context(archive.open(names[0]))
            yield from iter(lambda: file.readline(2**20), b"")
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Fetch the file again.") from None
