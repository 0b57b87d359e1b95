"""Describes a file or a config's data for `mtl-jax inspect`, as dicts that suit JSON."""

import collections
from collections.abc import Sequence
from typing import Any

from mtl_jax.config import Config, ModelConfig, TaskConfig
from mtl_jax.config.loading import import_modules
from mtl_jax.data.examples import Examples, TaskData, all_texts
from mtl_jax.data.files.labelled import describe_labels, label_set
from mtl_jax.data.files.notes import Notes, quiet_readers
from mtl_jax.data.files.reading import Reading
from mtl_jax.data.files.stored import read_cached
from mtl_jax.data.identity import text_keys

FIRST_EXAMPLES = 3


def inspect_file(path: str, settings: TaskConfig, model: ModelConfig | None = None) -> dict[str, Any]:
    """Returns how a file is read and what it holds.

    The entries `kind` and `labels` describe the first label column, and `tasks` describes every one.
    """
    reading = read_cached(path, settings)
    tasks = {
        target.column: describe_labels(target.kind, reading.examples(target)) for target in reading.targets
    }
    rows = [
        row
        for row in range(len(reading.texts))
        if not reading.targets or any(target.labels[row] is not None for target in reading.targets)
    ]
    first = next(iter(tasks.values()), {"kind": None, "labels": None})
    examples = reading.examples(None, rows if len(rows) < len(reading.texts) else None)
    return {
        **first,
        "rows": len(rows),
        **_file(reading.notes),
        "text_columns": list(reading.text_columns),
        "label_columns": list(tasks),
        "pair": reading.seconds is not None,
        "split_rows": reading.splits and dict(collections.Counter(reading.splits[row] for row in rows)),
        "tasks": tasks,
        "lengths": _lengths(examples),
        "vector_coverage": _coverage(model, examples),
        "examples": [_example(reading, row) for row in rows[:FIRST_EXAMPLES]],
    }


def inspect_config(config: Config) -> dict[str, Any]:
    """Returns a description of each main task's splits as training would see them, and of each file."""
    from mtl_jax.data.loading import split_sources
    from mtl_jax.data.sources import read_sources

    import_modules(config.modules)
    sources = read_sources(config)
    tasks = split_sources(sources, config.data)
    missing = {source.name: source.missing for source in sources}
    whole = tasks  # Overlap is counted before any rows are left out for it.
    if any(data.left_out for data in tasks.values()):
        with quiet_readers():
            whole = split_sources(sources, config.data.model_copy(update={"overlap": "keep"}))
    trained = {name: _keys(data.splits["train"]) for name, data in whole.items()}
    readings = [reading for source in sources if source.from_files for reading in source.readings.values()]
    return {
        "tasks": {
            name: _task(name, data, missing[data.source or name], trained, config.model)
            for name, data in tasks.items()
        },
        "files": [_file(reading.notes) for reading in readings],
    }


def _keys(examples: Examples) -> set[int]:
    return set(text_keys(examples).tolist())


def _task(
    name: str, data: TaskData, carved: Sequence[str], trained: dict[str, set[int]], model: ModelConfig
) -> dict[str, Any]:
    """Describes one task. `trained` holds the keys of every task's training texts."""
    train = data.splits["train"]
    known = label_set(train.labels or (), data.kind)
    splits = {}
    for split, examples in data.splits.items():
        about = splits[split] = describe_labels(data.kind, examples) | {"lengths": _lengths(examples)}
        about["left_out_rows"] = data.left_out.get(split, 0)
        if split != "train":
            keys = text_keys(examples).tolist()
            overlaps = {task: sum(key in seen for key in keys) for task, seen in trained.items()}
            about["carved"] = split in carved
            about["unseen_labels"] = sorted(label_set(examples.labels or (), data.kind) - known)
            about["rows_in_train"] = overlaps.pop(name)
            about["rows_in_train_of"] = {task: count for task, count in overlaps.items() if count}
    whole = Reading(Notes(name), (), train.texts, [], train.seconds)
    labels = train.labels or ()
    return {
        "kind": data.kind,
        "pair": data.pair,
        "text_columns": list(data.text_columns),
        "label_column": data.label_column,
        "splits": splits,
        "vector_coverage": _coverage(model, train),
        "examples": [
            _example(whole, row) | {"label": labels[row]} for row in range(len(train))[:FIRST_EXAMPLES]
        ],
    }


def _file(notes: Notes) -> dict[str, Any]:
    """Returns the reader's decisions, skipped rows and warnings for one file."""
    skipped = [{"line": line, "reason": cause} for cause, lines in notes.skipped.items() for line in lines]
    return {
        "path": notes.path,
        **notes.decisions,
        "skipped_rows": notes.skipped_count,
        "skipped": sorted(skipped, key=lambda row: row["line"]),
        "warnings": notes.warnings(),
    }


def _lengths(examples: Examples) -> dict[str, int]:
    """Returns statistics of the texts' lengths, counted in words between spaces."""
    texts = [*examples.texts, *(examples.seconds or ())]
    counts = sorted(len(text.split() if isinstance(text, str) else text) for text in texts)
    ranks = {"min": 0, "median": len(counts) // 2, "p95": len(counts) * 95 // 100, "max": -1}
    return {name: counts[rank] for name, rank in ranks.items()} | {"total": sum(counts)}


def _coverage(model: ModelConfig | None, examples: Examples) -> float | None:
    if model is None or model.pretrained or model.vectors in ("auto", "none"):
        return None  # Looking at data should not start a download that nobody asked for.
    from mtl_jax.data.tokens.vectors import coverage

    return coverage(model.vectors, list(all_texts([examples])))


def _example(reading: Reading, row: int) -> dict[str, Any]:
    text = reading.texts[row]
    example = {"text" if isinstance(text, str) else "words": text}
    if reading.words is not None:
        example["words"] = reading.words[row]
    if reading.seconds is not None:
        example["second"] = reading.seconds[row]
    if reading.targets:
        example["label"] = reading.targets[0].labels[row]
    if len(reading.targets) > 1:
        example["labels"] = {target.column: target.labels[row] for target in reading.targets}
    return example
