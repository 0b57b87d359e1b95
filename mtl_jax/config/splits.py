"""How the rows of all tasks are split, and how long texts are read."""

from typing import Literal

from pydantic import Field

from mtl_jax.config.section import Section

# The keys that decide which rows each split has.
SPLIT_KEYS = tuple(
    f"data.{key}"
    for key in ("split_seed", "split_version", "dev_fraction", "test_fraction", "overlap", "official_dev")
)


class DataConfig(Section):
    """The keys `data.*`: the carved splits, long texts and padding."""

    max_length: int = Field(512, ge=4)
    """The most tokens of a text that a model reads at once."""
    long_texts: Literal["windows", "cut"] = "windows"
    """`windows` reads all of a longer text, in parts. `cut` keeps only its head and tail."""
    overlap: Literal["auto", "drop", "keep"] = "auto"
    """What becomes of training rows whose text is in a dev or test file. `auto` keeps only a public set's."""
    split_seed: int = Field(0, ge=0)
    """Decides the splits that are carved out of the training rows."""
    split_version: int = Field(2, ge=1, le=2)
    """1 carves as version 0.1 did. Runs of that version use it, as do the configs of published results."""
    dev_fraction: float | None = Field(None, gt=0, lt=0.5)
    """The share of a file's texts in a carved dev split. By default a tenth, and at most 10,000."""
    test_fraction: float | None = Field(None, ge=0, lt=0.5)
    """The share of a file's texts in a carved test split, with the same default. 0 carves none."""
    official_dev: Literal["test", "both"] = "test"
    """Of a set with hidden test labels, such as GLUE. `both` makes it dev too, so that all rows train."""
    train_rows: int | None = Field(None, ge=1)
    """Train on a sample of so many rows of each task, which `seed` draws. Dev and test stay whole."""
    sampled_tasks: tuple[str, ...] = ()
    """The tasks to which `data.train_rows` applies. By default all."""
    buckets: int = Field(12, ge=1, le=32)
    """The most padded lengths per task kind. Each is compiled once."""
