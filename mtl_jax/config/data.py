"""Where each task's rows come from, and how its files are read."""

import os
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from mtl_jax.config.section import Section

Format = Literal[
    "csv", "tsv", "jsonl", "json", "yaml", "xlsx", "parquet", "conll", "conllu",
    "doccano", "prodigy", "label-studio", "argilla", "spacy", "rasa", "chat", "by-class", "brackets",
    "fasttext", "label-first", "tagged-lines", "word-rows", "xsid", "wikiann",
    "parallel", "class-folders", "brat", "squad",
]  # fmt: skip
Offsets = Literal["characters", "utf-16", "characters-inclusive", "words", "words-inclusive"]
# Of a task's keys, those that name its files, and those that say how a file is read.
PATH_KEYS = ("path", "train", "dev", "test")
READING_KEYS = (
    *("format", "encoding", "separator", "quoting", "header", "skip_rows", "sheet", "decimal"),
    *("label_separator", "missing", "label_names", "rows", "split", "offsets"),
)
SYNTHETIC = "synthetic/"
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class TaskConfig(Section):
    """One task's data and settings, which are the keys `tasks.NAME.*`. Only its data must be given.

    >>> TaskConfig(path="reviews.csv", text="body", label="stars").weight
    1.0
    """

    path: str | None = None
    """One file, or a folder of train, dev and test files."""
    train: str | None = None
    """The training file, in place of `path`. From Python, it and the next two may be tables in memory."""
    dev: str | None = None
    """The dev file. By default the folder's, or rows carved out of the training file."""
    test: str | None = None
    """The test file. By default the folder's, or rows carved out of the training file."""
    unlabelled: str | None = None
    """Further texts for the `teacher` to answer: a file that `predict` could read, or `amazon/DOMAIN`."""
    dataset: str | None = None
    """A public set such as `amazon/books`, `glue/cola` or `tfds:NAME`, or `synthetic/NAME`."""
    text: str | tuple[str, ...] | None = None
    """The text column, or the two of a pair, by name, by number from 1 or by a JMESPath expression."""
    label: str | tuple[str, ...] | None = None
    """The label column. Several give one task each."""
    rows: str | None = None
    """The path to the list of rows in a nested file, in JMESPath, such as `data.reviews`."""
    split: str | None = None
    """The column that names each row's split. If it is empty, no column does."""
    kind: str | None = None
    """The kind of task, such as `classification`, `ordinal` or `parsing`. By default the labels decide."""
    order: tuple[str, ...] = ()
    """The classes of an `ordinal` task, from the lowest up. Numbers need none."""
    head: Literal["auto", "softmax", "crf"] = "auto"
    """For tagging. `crf` learns which tags follow which. `auto` takes it for tags that mark spans."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    """A text for each label, by default its name. A label that is described needs no rows."""
    metric: str | None = None
    """The metric that picks the best checkpoint."""
    positive: str | None = None
    """The class that binary F1 is about. By default the last in sorted order, or Prodigy's `accept`."""
    weight: float = Field(1.0, ge=0)
    """Multiplies the task's loss."""
    rate: float | None = Field(None, gt=0)
    """The task's share of the steps. Tasks without one divide the rest as usual."""
    shares_head: str | None = None
    """The name of a task of the same kind, whose head this one uses. Both then have the labels of both."""
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    """A weight per label, or `balanced` for the inverse of each label's frequency."""
    max_rows: int | None = Field(None, ge=1)
    """Use only a sample of so many rows from each split, test too. `data.split_seed` draws it."""
    format: Format | None = None
    """The files' format or layout. This and the keys below are worked out from each file if not given."""
    encoding: str | None = None
    """The text encoding, such as `utf-8`, `cp1251` or `shift_jis`."""
    separator: str | None = None
    """The character between cells, or `tab`, `comma`, `semicolon`, `pipe` or `space`."""
    quoting: bool | None = None
    """Whether double quotes wrap cells, as in CSV, or are part of the text."""
    header: bool | None = None
    """Whether a row names the columns."""
    skip_rows: int | None = Field(None, ge=0)
    """How many lines or sheet rows stand above the table."""
    sheet: str | None = None
    """The sheet of a workbook or the key of a JSON object, by name or by number from 1."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of scores."""
    label_separator: str | None = Field(None, min_length=1)
    """What joins the labels in a cell of a multi-label task, such as `/` or `space`."""
    missing: str | tuple[str, ...] | None = None
    """The marks that stand for no label, such as `?,NA`. If it is empty, every mark is a class."""
    offsets: Offsets | None = None
    """What the offsets of spans count. `inclusive` means that the end belongs to the span."""
    label_names: bool | None = None
    """Whether classes take the names that a Parquet file from Hugging Face has for its numbers."""

    @property
    def synthetic(self) -> bool:
        return (self.dataset or "").startswith(SYNTHETIC)

    @field_validator("text", "label", "order", "sheet", "missing", "split", mode="before")
    @classmethod
    def _numbers_are_names(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(str(part) if type(part) is int else part for part in value)
        return str(value) if type(value) is int else value

    @field_validator(*PATH_KEYS, "unlabelled", mode="before")
    @classmethod
    def _tables_become_files(cls, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | os.PathLike):
            return value
        from mtl_jax.config.tables import as_file

        return str(as_file(value))

    @field_validator("text")
    @classmethod
    def _one_text_or_a_pair(cls, text: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        if isinstance(text, tuple) and len(text) not in (1, 2):
            raise ValueError(f"name one text column or the two of a pair, not {len(text)}.")
        return text

    @field_validator("separator")
    @classmethod
    def _one_character(cls, name: str | None) -> str | None:
        separator = name and SEPARATOR_NAMES.get(name.lower(), name)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"{name!r} cannot separate cells. Give one character, or a name such as tab.")
        return separator

    @field_validator("label_separator")
    @classmethod
    def _named_character(cls, name: str | None) -> str | None:
        return name and SEPARATOR_NAMES.get(name.lower(), name)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                codec = name.partition(":")[0]  # An error handler may follow, as in PYTHONIOENCODING.
                "a".encode(codec).decode(codec, "replace")
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
        return name
