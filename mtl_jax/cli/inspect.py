"""`mtl-jax inspect`: how a file, a folder or a config's data is read.

For a file, `--json` has these keys.

- `rows`, `kind`, and the first label column's `labels`, `scores` or `labels_per_row`. `tasks` has the same
  for each task that the file gives.
- `text_columns`, `label_columns`, `pair`, and how the file was read, under the config's keys such as
  `format` and `encoding`.
- `split_rows`, if a column names the splits, and `annotators`, with the `rows` and the `agreement` or
  `mean_difference` of each column.
- `skipped`, with the `line` and `reason` of up to 1,000 rows for each reason; `skipped_rows`; and
  `warnings`.
- `lengths` in words, `vector_coverage`, and the first three `examples`.

For a folder or a config, `files` has each file's decisions and warnings. `tasks.NAME.splits.SPLIT` has
`rows`, `labels`, `lengths`, `carved`, `unseen_labels`, `left_out_rows`, `rows_in_train` and
`rows_in_train_of`.
"""

import argparse
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtl_jax.cli.file_options import add_file_arguments, settings_from
from mtl_jax.cli.options import config_from
from mtl_jax.config import Config, ModelConfig, TaskConfig, override
from mtl_jax.config.data import READING_KEYS
from mtl_jax.config.loading import shipped_configs
from mtl_jax.data.files.notes import printable
from mtl_jax.data.inspection import inspect_config, inspect_file
from mtl_jax.errors import UserError, suggest

logger = logging.getLogger(__name__)

_SHOWN_LABELS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", metavar="FILE | FOLDER | CONFIG", help="your data, or a config")
    add("--task", action="append", default=[], metavar="NAME=PATH", help="add a task, as for train")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a config key")
    add("--vectors", help="show how many tokens have one of these word vectors")
    add("--json", action="store_true", help="print JSON")
    add_file_arguments(parser, short_names=True)


def run(arguments: argparse.Namespace) -> None:
    target, settings = arguments.config, settings_from(arguments)
    if target is None and not arguments.task:
        raise UserError("Name a file, a folder of train, dev and test files, or a config.")
    is_config = target is None or target.endswith(".py") or target in shipped_configs()
    if is_config and settings != TaskConfig():
        raise UserError("Those flags are for a file. For a config's task, use --set tasks.NAME.KEY=VALUE.")
    if not is_config and (arguments.task or arguments.set):
        raise UserError(f"--task and --set go with a config. Use flags such as --label for {target}.")
    if not is_config and re.fullmatch(r"\w{1,50}", target) and not Path(target).exists():
        raise UserError(
            f"{target} is neither a file nor a shipped config. {suggest(target, shipped_configs())}"
        )
    if is_config or os.path.isdir(os.path.expanduser(target)):
        folder = {"data": settings.model_copy(update={"path": target})}
        config = config_from(arguments) if is_config else Config(tasks=folder)
        vectors = {"model.vectors": arguments.vectors} if arguments.vectors else {}
        inspection = inspect_config(override(config, vectors))
        lines = _config_lines(inspection)
    else:
        inspection = inspect_file(target, settings, ModelConfig(vectors=arguments.vectors or "none"))
        lines = _file_lines(inspection)
        for warning in inspection["warnings"]:
            logger.warning("%s", warning)
    text = json.dumps(inspection, indent=2) if arguments.json else "\n".join(map(printable, lines))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _field(name: str, value: str) -> str:
    return f"  {name:<11} {value}"


def _file_lines(inspection: dict[str, Any]) -> Iterator[str]:
    yield inspection["path"]
    decided = {key: inspection[key] for key in READING_KEYS if key in inspection and key != "rows"}
    if inspection.get("rows_path", "@") != "@":
        decided["rows"] = inspection["rows_path"]
    yield _field("read as", ", ".join(f"{key} {json.dumps(value)}" for key, value in decided.items()))
    skipped = (
        f", and {inspection['skipped_rows']:,} skipped (see the warnings)"
        if inspection["skipped_rows"]
        else ""
    )
    yield _field("rows", f"{inspection['rows']:,}{skipped}")
    if inspection["split_rows"]:
        counts = (f"{count:,} {split}" for split, count in inspection["split_rows"].items())
        yield _field("splits", ", ".join(counts))
    yield _field("text", " and ".join(map(repr, inspection["text_columns"])))
    for column, task in inspection["tasks"].items():
        yield _field("label", f"{column!r}: {task['kind']}, {task['rows']:,} rows")
        yield _field("", _balance(task))
    if not inspection["tasks"]:
        yield _field("label", "none found; if there is one, name it with --label")
    if "unused_columns" in inspection:
        yield _field("not used", f"{', '.join(map(repr, inspection['unused_columns']))}; choose with --label")
    if "splits" in inspection:
        keys = (f"{split} under {key!r}" for split, key in inspection["splits"].items())
        yield _field("also holds", ", ".join(keys))
    yield _field("words", _lengths(inspection["lengths"]))
    yield from _last_lines(inspection)


def _config_lines(inspection: dict[str, Any]) -> Iterator[str]:
    for name, task in inspection["tasks"].items():
        yield f"{name}: {task['kind']}{' of pairs' if task['pair'] else ''}"
        for split, about in task["splits"].items():
            yield _field(split, f"{about['rows']:,} rows{', carved' if about.get('carved') else ''}")
            yield _field("", _balance(about))
            yield _field("", f"words: {_lengths(about['lengths'])}")
            if about.get("unseen_labels"):
                yield _field("", f"not among the training labels: {', '.join(about['unseen_labels'][:20])}")
            if left_out := about["left_out_rows"]:
                yield _field("", f"left out, since dev or test has their texts: {left_out:,} rows")
            overlaps = {name: about.get("rows_in_train"), **about.get("rows_in_train_of", {})}
            if shown := [f"{count:,} in {source}" for source, count in overlaps.items() if count]:
                yield _field("", f"rows that also occur in training data: {', '.join(shown)}")
        yield from _last_lines(task)


def _last_lines(inspection: dict[str, Any]) -> Iterator[str]:
    """Yields the lines on vectors and examples, which end both a file's description and a task's."""
    if inspection["vector_coverage"] is not None:
        yield _field("vectors", f"{inspection['vector_coverage']:.1%} of tokens have one")
    for index, example in enumerate(inspection["examples"]):
        texts = [example[key] for key in ("text", "second") if key in example] or [example["words"]]
        label = example.get("labels", example.get("label"))
        shown = " + ".join(map(_short, texts)) + ("" if label is None else f" -> {_short(label)}")
        yield _field("" if index else "examples", shown)


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{column} {_short(label)}" for column, label in value.items())
    if isinstance(value, tuple):
        return repr(list(value))
    text = " ".join(value) if isinstance(value, list) else value
    return repr(text[:69] + "...") if isinstance(text, str) and len(text) > 72 else repr(text)


def _balance(about: dict[str, Any]) -> str:
    """Returns the counts of the commonest labels, or the range of the scores."""
    if about["labels"] is None:
        return "scores from {min:g} to {max:g}, mean {mean:.3g}".format(**about["scores"])
    counts = sorted(about["labels"].items(), key=lambda item: -item[1])
    total = about["rows"] if "labels_per_row" in about else sum(about["labels"].values())
    shown = [f"{label[:40]}: {count:,} ({count / total:.0%})" for label, count in counts[:_SHOWN_LABELS]]
    return ", ".join(shown) + (f" and {len(counts) - len(shown):,} more" if len(counts) > len(shown) else "")


def _lengths(lengths: dict[str, int]) -> str:
    return "{min:,} to {max:,} per text, median {median:,}, 95% within {p95:,}".format(**lengths)
