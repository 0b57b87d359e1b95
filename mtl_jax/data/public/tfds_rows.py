"""Turns the features of a prepared TFDS set into a task's rows."""

import dataclasses
import logging
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.proto import tf_example_pb2

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.files.limits import MAX_CLASSES
from mtl_jax.data.public.records import read_shard
from mtl_jax.errors import UserError, suggest

logger = logging.getLogger(__name__)

_SEQUENCES = {
    "tagging": "one sequence of words and one of tags",
    "multilabel": "texts and a sequence of labels",
}
_SPLIT = re.compile(r"(train)|(?:(dev|val|valid|validation)|(test))(?:_matched|(_\w+))?")


@dataclasses.dataclass(frozen=True)
class _Feature:
    key: str  # Nested features are joined with `/`, as in the records.
    field: str  # Which of a record's lists holds it.
    sequence: bool
    names: list[str] | None = None  # Of a ClassLabel.

    def value(self, record: Any) -> Any:
        """Returns the feature's value or values in a record. A hidden label, which is -1 in TFDS, is None."""
        values = list(getattr(record[self.key], self.field).value)
        if self.field == "bytes_list":
            values = [value.decode(errors="replace") for value in values]
        elif self.names is not None:
            values = [None if value < 0 else self.names[value] for value in values]
        return values if self.sequence else values[0]


def read_prepared(folder: epath.Path, settings: TaskConfig) -> TaskData:
    """Returns the labelled splits of the TFDS set in `folder`. `settings` choose its features."""
    try:
        info = tfds.builder_from_directory(folder).info
    except Exception as error:  # TFDS raises errors of many kinds.
        raise UserError(f"{folder} is not a prepared TFDS set ({error}). Prepare it again.") from None
    features = dict(_usable_features(info.features))
    texts, label = _choose(features, settings, info)
    kind = _kind(texts, label, settings, info.name)
    splits = {}
    for split in sorted(info.splits, key=lambda name: name != "train"):
        if not (match := _SPLIT.fullmatch(split)):
            logger.info("%s: the split %r is not used.", info.name, split)
            continue
        order = next((features[key] for key in ("index", "idx") if key in features), None)
        columns = [*texts, label, *([order] if order and order.field == "int64_list" else [])]
        rows = _rows(info, split, columns)
        rows.sort(key=lambda row: row[len(texts) + 1 :])  # TFDS shuffles as it writes.
        if rows := _labelled(rows, len(texts), kind, f"{info.name}, split {split}"):
            name = "train" if match[1] else ("dev" if match[2] else "test") + (match[4] or "")
            seconds = [row[1] for row in rows] if len(texts) == 2 else None
            labels = _converted([row[len(texts)] for row in rows], kind, label)
            splits[name] = Examples([row[0] for row in rows], labels, seconds)
    if "train" not in splits:
        raise UserError(f"{info.name} has no labelled split named train. It has: {', '.join(info.splits)}.")
    return TaskData(kind, splits, text_columns=tuple(text.key for text in texts), label_column=label.key)


def _usable_features(feature: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, _Feature]]:
    """Yields the features that are scalars or flat sequences of text or numbers, each with its key."""
    if isinstance(feature, tfds.features.Sequence):
        yield from _usable_features(feature.feature, key, depth + 1)
    elif isinstance(feature, tfds.features.FeaturesDict):
        for name, inner in sorted(feature.items()):
            yield from _usable_features(inner, f"{key}/{name}" if key else name, depth)
    elif isinstance(feature, tfds.features.Tensor) and (rank := depth + len(feature.shape)) <= 1:
        letter = np.dtype(feature.np_dtype).kind
        field = "float_list" if letter == "f" else "int64_list" if letter in "iub" else "bytes_list"
        names = feature.names if isinstance(feature, tfds.features.ClassLabel) else None
        yield key, _Feature(key, field, rank == 1, names)


def _choose(
    features: dict[str, _Feature], settings: TaskConfig, info: Any
) -> tuple[list[_Feature], _Feature]:
    """Returns the text features and the label feature: those in `settings`, or else the only candidates."""

    def keys(option: str, guesses: list[str], most: int) -> list[str]:
        given = getattr(settings, option)
        chosen = [given] if isinstance(given, str) else list(given or guesses)
        if not 1 <= len(chosen) <= (most if given else 1):
            raise UserError(
                f"Set tasks.NAME.{option} to {'one or two' if most == 2 else 'one'} of the features of "
                f"{info.name}: {', '.join(features)}."
            )
        for key in chosen:
            if key not in features:
                raise UserError(
                    f"{info.name} has no text or number feature {key!r}. {suggest(key, features)}"
                )
        return chosen

    classes = [key for key, feature in features.items() if feature.names is not None]
    (label,) = keys("label", ["label"] if "label" in features else classes, 1)
    strings = [key for key, feature in features.items() if feature.field == "bytes_list" and key != label]
    return [features[key] for key in keys("text", strings, 2)], features[label]


def _kind(texts: list[_Feature], label: _Feature, settings: TaskConfig, name: str) -> str:
    single = "regression" if label.field == "float_list" else "classification"
    kind = settings.kind or ("tagging" if label.sequence else single)
    tagging = kind == "tagging"
    if any(text.field != "bytes_list" for text in texts):
        raise UserError(f"tasks.NAME.text must name features of {name} that hold text.")
    fits = all(text.sequence == tagging for text in texts) and not (tagging and len(texts) > 1)
    if not fits or label.sequence != (kind in _SEQUENCES):
        needs = _SEQUENCES.get(kind, "texts and a label, not sequences")
        raise UserError(
            f"A {kind} task on {name} needs {needs}. Change tasks.NAME.text, label or kind, "
            "which is multilabel for several labels a text."
        )
    return kind


def _rows(info: Any, split: str, columns: list[_Feature]) -> list[list[Any]]:
    file_format = info.file_format.value if info.file_format else "tfrecord"
    rows = []
    for shard in info.splits[split].filepaths:
        try:
            for record in read_shard(shard, file_format):
                stored = tf_example_pb2.Example.FromString(record).features.feature
                rows.append([column.value(stored) for column in columns])
        except (UserError, MemoryError):
            raise
        except Exception as error:  # From a bucket's client, a reader or protobuf.
            raise UserError(f"Cannot read {shard} ({error}). Prepare the set again.") from None
    if len(rows) != (expected := info.splits[split].num_examples):
        raise UserError(
            f"{info.data_dir} has {len(rows):,} of {split}'s {expected:,} rows. Prepare it again."
        )
    return rows


def _labelled(rows: list[list[Any]], column: int, kind: str, place: str) -> list[list[Any]]:
    """Returns the rows that have a label in `column`, and reports the others."""
    labels = [row[column] for row in rows]
    if kind == "tagging":
        for number, row in enumerate(rows):
            if len(row[0]) != len(row[1]):
                raise UserError(f"{place}, row {number}: {len(row[0])} words have {len(row[1])} tags.")
        kept = [row for row in rows if row[1] and None not in row[1]]
    elif kind == "multilabel":
        kept = [row for row in rows if None not in row[column]] if any(labels) else []
    elif all(label == -1 for label in labels):  # How a test set hides labels that are numbers.
        kept = []
    else:
        kept = [row for row in rows if row[column] not in (None, "") and row[column] == row[column]]
    if not kept:
        logger.info("%s has no labels and is not used.", place)
    elif len(kept) < len(rows):
        logger.warning(
            "%s: skipped %d of %d rows, which have no label.", place, len(rows) - len(kept), len(rows)
        )
    return kept


def _converted(labels: list[Any], kind: str, feature: _Feature) -> list[Any]:
    """Returns the labels in the form that `Examples` has for this kind."""
    text: Callable[[Any], str] = "{:.7g}".format if feature.field == "float_list" else str
    if kind == "tagging":
        return [[text(tag) for tag in tags] for tags in labels]
    if kind == "multilabel":
        return [tuple(sorted({text(label) for label in cell})) for cell in labels]
    if kind == "classification":
        if len(set(labels)) > MAX_CLASSES:
            raise UserError(
                f"{feature.key!r} has over {MAX_CLASSES:,} classes. Change tasks.NAME.label or kind."
            )
        return [text(label) for label in labels]
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise UserError(
            f"Regression needs finite numbers in {feature.key!r}. Change tasks.NAME.label or kind."
        )
    return numbers
