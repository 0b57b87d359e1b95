"""How large a file may be. Each limit is far above real use. The reference lists them with their comments."""

from pathlib import Path

from mtl_jax.errors import UserError

MAX_ROW_CHARACTERS = 4_000_000  # Characters in a row.
MAX_COLUMNS = 2_000  # Columns.
MAX_ROWS = 20_000_000  # Lines or rows of a file, except one to predict on.
MAX_CLASSES = 10_000  # Classes of a task.
MAX_SENTENCE_WORDS = 100_000  # Words in a CoNLL sentence.
MAX_JSON_CHARACTERS = 256_000_000  # Characters of a JSON array or object, which is parsed whole.
MAX_YAML_CHARACTERS = 20_000_000  # Characters of a YAML file, which may have no aliases.
MAX_DEPTH = 100  # Levels of JSON or YAML.
MAX_UNPACKED_BYTES = 8_000_000_000  # Bytes that gzip, xlsx or Parquet may unpack to.
MAX_PACKING_RATIO = 200  # Times its own size that such a file may unpack to.
ALWAYS_UNPACKED_BYTES = 100_000_000  # Bytes up to which that ratio does not matter.


def check_unpacked(path: Path, size: int) -> None:
    """Raises a `UserError` if `size` bytes are too many for this archive to unpack to."""
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * path.stat().st_size))
    if size > limit:
        raise UserError(
            f"{path} unpacks to more than {limit // 1_000_000:,} MB, the limit for an archive of its size. "
            "If it really is your data, save it as a plain CSV or JSON Lines file."
        )


class RowTooLongError(UserError):
    pass


def document_too_long(path: Path, limit: int) -> UserError:
    return UserError(
        f"{path} is one value, over the limit of {limit:,} characters. "
        "Write it as JSON Lines, one object per line."
    )


def row_too_long(place: str) -> UserError:
    return RowTooLongError(
        f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Check that the file has one example per row, or shorten this one."
    )


def too_many_columns(place: str) -> UserError:
    return UserError(
        f"{place}: more than the limit of {MAX_COLUMNS:,} columns. Keep only the texts and their labels."
    )


def too_many_rows(path: Path) -> UserError:
    return UserError(f"{path} has more than the limit of {MAX_ROWS:,} lines or rows. Use a sample of it.")
