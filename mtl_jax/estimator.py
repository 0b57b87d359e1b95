"""`MultiTaskEstimator`: training on a table in memory, by scikit-learn's conventions."""

import contextlib
import os
import reprlib
import shutil
import statistics
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import sklearn.base
import sklearn.exceptions
from sklearn.utils import ClassifierTags

from mtl_jax.config import Config, TaskConfig, load_config, override
from mtl_jax.config import tables as memory
from mtl_jax.data.files.labelled import read_labelled
from mtl_jax.data.files.labels import spell_as
from mtl_jax.data.files.records import cell_text
from mtl_jax.errors import UserError
from mtl_jax.experiment.run import train
from mtl_jax.inference.model import Model, load
from mtl_jax.kinds import kind_of
from mtl_jax.runs.files import MISTAKES
from mtl_jax.system.cache import bypassing_cache
from mtl_jax.tasks import Task


class NotFittedError(UserError, sklearn.exceptions.NotFittedError):
    """The estimator was used before `fit`."""


class MultiTaskEstimator(sklearn.base.BaseEstimator):
    """Trains one model for several columns of labels, by scikit-learn's conventions.

    X is a column of texts, or two for pairs. Each column of y is a task, and a missing value is no label.

    Args:
        method: The method, in the place of the config's.
        overrides: Values by dotted config key.
        config: A `Config`, a file or a shipped name, whose settings are used without its tasks.

    Attributes:
        model_: What `load` returns for the fitted run.
        results_: What `train` returned.

    Example:
        estimator = MultiTaskEstimator(method="tfidf").fit(table["text"], table[["topic", "mood"]])
        answers = estimator.predict(["my pan was lovely"])
    """

    def __init__(
        self,
        method: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        config: Config | str | Path | None = None,
    ) -> None:
        self.method, self.overrides, self.config = method, overrides, config

    def set_params(self, **params: Any) -> Self:
        """Sets the constructor's arguments, and config keys written as `train__epochs`."""
        arguments = self.get_params(deep=False)
        super().set_params(**{name: value for name, value in params.items() if name in arguments})
        keys = {name.replace("__", "."): value for name, value in params.items() if name not in arguments}
        if keys:
            self.overrides = {**(self.overrides or {}), **keys}
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Trains one model for all columns of y, and returns the estimator. The cache gets no text."""
        columns, texts = _label_columns(y), _text_columns(X)
        labels = {str(name): cells for name, cells in columns.items()}
        if clash := labels.keys() & texts.keys():
            raise UserError(f"Both X and y have a column named {clash.pop()!r}. Rename one.")
        with _temporary_table(texts, labels) as file:
            # In memory a gap is None or NaN, so every word is a class.
            tasks = {
                name: TaskConfig(path=file, text=tuple(texts), label=name, missing="") for name in labels
            }
            config = self._config(tasks)
            folder = tempfile.TemporaryDirectory(prefix="mtl_jax_")
            self.results_ = train(config, folder.name)
        self._open(folder, config.modules)
        self._names, self._form = list(columns), _form(y)
        self._classes = {name: _as_given(self.model_.tasks[name], cells) for name, cells in labels.items()}
        return self

    @property
    def classes_(self) -> Any:
        """The sorted classes, as `predict_proba`'s columns have them. A list of them if y had columns."""
        self._fitted()
        by_task = self._classes.values()
        return self._like_y([np.array(list(classes.values())) if classes else None for classes in by_task])

    def predict(self, X: Any) -> Any:
        """Returns the answers in the form of the y that was fitted on, and for pandas on the index of X."""
        model = self._fitted()
        columns: dict[str, list[Any]] = {name: [] for name in self._classes}
        for answers in model.stream_all(X, columns, top_k=1):
            for name, answer in answers.items():
                columns[name].append(_restored(kind_of(model.tasks[name]).value(answer), self._classes[name]))
        arrays = dict(zip(self._names, map(_array, columns.values()), strict=True))
        if self._form in ("frame", "series"):
            import pandas

            index = X.index if isinstance(X, pandas.Series | pandas.DataFrame) else None
            frame = pandas.DataFrame(arrays, index=index)
            return frame if self._form == "frame" else frame.iloc[:, 0]
        if self._form == "matrix":
            alike = len({array.dtype.kind for array in arrays.values()}) == 1
            return np.stack(list(arrays.values()), 1, dtype=None if alike else object)
        return arrays[self._names[0]] if self._form == "column" else arrays

    def predict_proba(self, X: Any) -> Any:
        """Returns probabilities [rows, classes]. If y had columns, a list, with None for scores and tags."""
        model = self._fitted()
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self._classes}
        for _, _, predictions in model.in_chunks(X, parts):
            for name, chunks in parts.items():
                if (probabilities := predictions[name].probabilities) is not None:
                    column_of = {label: index for index, label in enumerate(model.tasks[name].labels)}
                    order = [column_of[label] for label in self._classes[name]]
                    chunks.append(probabilities[:, order] if order else probabilities)
        if not any(parts.values()):
            raise UserError("There are no probabilities: X is empty, or no task has classes. Use predict.")
        return self._like_y([np.concatenate(chunks) if chunks else None for chunks in parts.values()])

    def score(self, X: Any, y: Any) -> float:
        """Returns the mean of the tasks' deciding metrics, each over the rows that have its label."""
        model, columns = self._fitted(), _label_columns(y)
        labels = {str(name): cells for name, cells in columns.items()}
        if len(labels) == len(self._classes) and _form(y) not in ("frame", "table"):
            labels = dict(zip(self._classes, columns.values(), strict=True))
        labelled = [name for name, cells in labels.items() if any(cell is not None for cell in cells)]
        tasks = [model.task(name) for name in labelled]
        if not tasks:
            raise UserError("y has no labels to score.")
        texts = _text_columns(X)
        scores = []
        with _temporary_table(texts, labels) as file:
            for task in tasks:
                settings = TaskConfig(text=tuple(texts), label=task.name, missing="")
                scores.append(model.evaluate(task.name, read_labelled(file, task, settings))[task.metric])
        return statistics.mean(scores)

    def save(self, workdir: str | os.PathLike[str]) -> None:
        """Copies the run to a new or empty folder, which `mtl_jax.load` and every command then take."""
        self._fitted()
        try:
            target = Path(workdir).expanduser()
            if "://" in os.fspath(workdir) or (target.exists() and any(target.iterdir())):
                raise UserError(f"Cannot save to {workdir}. Give a new or empty folder on this machine.")
            shutil.copytree(self._folder, target, dirs_exist_ok=True)
        except (OSError, TypeError) as error:
            raise UserError(f"Cannot save to {workdir}: {error}.") from None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        # scikit-learn asks before it fits, and stratifies only a classifier's folds.
        if not self.__sklearn_is_fitted__() or all(self._classes.values()):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_classes" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        """Returns the state with the run's files for the model, but for the one that quotes dev texts."""
        state = {key: value for key, value in vars(self).items() if key not in ("model_", "_folder")}
        if self.__sklearn_is_fitted__():
            files = [path for path in self._folder.rglob("*") if path.is_file() and path.name != MISTAKES]
            state["_files"] = {str(path.relative_to(self._folder)): path.read_bytes() for path in files}
            state["_modules"] = self.model_.config.modules
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if files := self.__dict__.pop("_files", None):
            folder = tempfile.TemporaryDirectory(prefix="mtl_jax_")
            for name, content in files.items():
                Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder.name, name).write_bytes(content)
            self._open(folder, self.__dict__.pop("_modules"))

    def _config(self, tasks: dict[str, TaskConfig]) -> Config:
        config = self.config if isinstance(self.config, Config) else load_config(self.config)
        config = override(config.model_copy(update={"tasks": tasks}), self.overrides or {})
        # The caller holds out the test rows. A warm start keeps the splits of the run that it starts from.
        if config.data.test_fraction is None and not config.init_from:
            config = override(config, {"data.test_fraction": 0})
        return override(config, {} if self.method is None else {"method": self.method})

    def _open(self, folder: tempfile.TemporaryDirectory[str], modules: tuple[str, ...]) -> None:
        """Loads the run, and keeps its folder for as long as the model lives, which reads it lazily."""
        self._folder, self.model_ = Path(folder.name), load(folder.name, modules)
        weakref.finalize(self.model_, folder.cleanup)

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This MultiTaskEstimator has not been fitted. Call fit first.")
        return self.model_

    def _like_y(self, by_task: list[Any]) -> Any:
        """Returns the one task's value if y was a single column, and otherwise the whole list."""
        return by_task[0] if self._form in ("series", "column") else by_task


def _form(y: Any) -> str:
    """Returns the form of y: pandas' `frame` or `series`, another `table`, a `matrix` or a `column`."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(y, pandas.DataFrame | pandas.Series):
        return "frame" if y.ndim == 2 else "series"
    if memory.column_names(y) is not None:
        return "table"
    return "matrix" if getattr(y, "ndim", 1) == 2 else "column"


def _label_columns(y: Any) -> dict[Any, list[Any]]:
    if (names := memory.column_names(y)) is not None:
        return {name: memory.column(y, name) for name in names}
    if _form(y) == "matrix":
        return {f"y{at}": memory.values(cells, "y") for at, cells in enumerate(np.asarray(y).T)}
    name = getattr(y, "name", None)
    return {"y" if name is None else name: memory.values(y, "y")}


def _text_columns(X: Any) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]]
    if (names := memory.column_names(X)) is not None:
        # A column that goes by a number would be taken for a position.
        columns = {key if isinstance(key, str) else f"text_{key}": memory.column(X, key) for key in names}
    else:
        rows = memory.values(X, "X")
        if rows and (getattr(X, "ndim", 1) == 2 or all(isinstance(row, tuple) for row in rows)):
            if len(widths := {*map(len, rows)}) > 1:
                raise UserError(f"The rows of X have from {min(widths)} to {max(widths)} texts.")
            columns = {f"text_{at}": list(cells) for at, cells in enumerate(zip(*rows, strict=True))}
        else:
            columns = {name if isinstance(name := getattr(X, "name", None), str) else "text": rows}
    if len(columns) not in (1, 2):
        raise UserError(f"X has {len(columns)} columns. Give only the one with the texts, or a pair's two.")
    for cells in columns.values():
        for at, cell in enumerate(cells):
            if not isinstance(cell, str | list):
                raise UserError(
                    f"X has {reprlib.repr(cell)} at position {at}, which is no text. "
                    "A missing text can be given as ''."
                )
    return columns


@contextlib.contextmanager
def _temporary_table(texts: dict[str, list[Any]], labels: dict[str, list[Any]]) -> Iterator[str]:
    """Yields the path of a file with X and y. Neither it nor anything cached from it outlasts the block."""
    rows = len(next(iter(texts.values())))
    for name, cells in labels.items():
        if len(cells) != rows:
            raise UserError(f"X has {rows:,} rows, and {name!r} in y has {len(cells):,}.")
    with tempfile.TemporaryDirectory(prefix="mtl_jax_") as folder, bypassing_cache():
        yield str(memory.as_file(texts | labels, Path(folder)))


def _as_given(task: Task, cells: list[Any]) -> dict[str, Any]:
    """Returns each of the task's classes with its value in y, such as 1 or True, sorted by that value."""
    if task.word_level or not task.labels:
        return {}
    y_values = (item for cell in cells for item in (cell if isinstance(cell, list | tuple) else [cell]))
    given = {cell_text(value): value for value in y_values if value is not None}
    values = {label: given[text] for text, label in spell_as(given, task.labels).items()}
    classes = {label: given.get(label, values.get(label, label)) for label in task.labels}
    # scikit-learn's metrics take the columns to be in the order of `np.unique(y)`, where 2 precedes 10.
    return dict(sorted(classes.items(), key=lambda item: _sort_key(item[1])))


def _sort_key(value: Any) -> tuple[int, Any]:
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _restored(value: Any, classes: dict[str, Any]) -> Any:
    """Returns an answer's classes as the values that y had for them."""
    if not classes:
        return value
    return [classes[label] for label in value] if isinstance(value, list) else classes.get(value, value)


def _array(cells: list[Any]) -> np.ndarray:
    """Returns the cells as an array [rows], even if each cell is a list."""
    if len({*map(type, cells)}) == 1 and not isinstance(cells[0], list | dict):
        return np.array(cells)
    return np.fromiter(cells, object, len(cells))
