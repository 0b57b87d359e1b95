"""What describes a public set, and how its files become rows."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.public.locate import PublicFile, locate
from mtl_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class View:
    """One task that a set's files hold."""

    kind: str
    metrics: tuple[str, ...]  # The official ones, the deciding one first.
    reading: TaskConfig | None = None  # For the file readers. None for a treebank, or with a `reader`.
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None


@dataclasses.dataclass(frozen=True)
class PublicSet:
    """A public data set: its files, and the tasks that they hold."""

    name: str
    credit: str
    files: dict[str, PublicFile]  # By labelled split, unless there is a `reader`.
    views: dict[str, View]  # The first is the default.
    dev_rows: int = 0  # So many of the last training rows are dev.
    joint: bool = False  # Whether the default is all views, as tasks on the same rows.
    unlabelled: PublicFile | None = None  # Further texts, one a line.
    # From a view's name and the files to the splits, for files in a layout of the set's own.
    reader: Callable[[str, Mapping[str, Path]], dict[str, Examples]] | None = None

    def locate(self, folder: str | None = None) -> dict[str, Path]:
        """Returns the local path of each of `files`, fetched if need be, or in the user's `folder`."""
        return {split: locate(file, folder) for split, file in self.files.items()}

    def read(self, view_name: str, paths: Mapping[str, Path]) -> TaskData:
        """Returns the splits of one view, from the paths that `locate` gave."""
        view = self.views[view_name]
        if self.reader:
            splits = self.reader(view_name, paths)
        else:
            splits = {split: _read_file(path, view_name, view) for split, path in paths.items()}
        if self.dev_rows:
            rows = splits.pop("train")
            if (cut := len(rows) - self.dev_rows) < 1:
                raise UserError(
                    f"{paths['train']} has {len(rows)} rows, and {self.name} takes its last {self.dev_rows} "
                    "as dev. Replace it with the whole file."
                )
            splits = {"train": rows.take(range(cut)), "dev": rows.take(range(cut, len(rows)))} | splits
        return TaskData(view.kind, splits, view.metrics, view.text_columns, view.label_column)


def _read_file(path: Path, view_name: str, view: View) -> Examples:
    from mtl_jax.data.files import read_examples, read_treebank

    if view.reading is None:
        return read_treebank(path, "parse" if view_name == "parse" else "pos")
    return read_examples(path, view.reading)
