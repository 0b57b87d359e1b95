"""`mtl-jax inspect`: how a file, a folder or a config's data is read."""

import argparse
import json
import logging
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
    if is_config or _is_folder(target):
        folder = {"data": settings.model_copy(update={"path": target})}
        config = config_from(arguments) if is_config else Config(tasks=folder)
        found = inspect_config(
            override(config, {"model.vectors": arguments.vectors} if arguments.vectors else {})
        )
        lines = _config_lines(found)
    else:
        found = inspect_file(target, settings, ModelConfig(vectors=arguments.vectors or "none"))
        lines = _file_lines(found)
        for warning in found["warnings"]:
            logger.warning("%s", warning)
    text = json.dumps(found, indent=2) if arguments.json else "\n".join(map(printable, lines))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _is_folder(target: str) -> bool:
    try:
        return Path(target).expanduser().is_dir()
    except OSError:
        return False


def _field(name: str, value: str) -> str:
    return f"  {name:<11} {value}"


def _file_lines(found: dict[str, Any]) -> Iterator[str]:
    yield found["path"]
    decided = {key: found[key] for key in READING_KEYS if key in found and key != "rows"}
    if found.get("rows_path", "@") != "@":
        decided["rows"] = found["rows_path"]
    yield _field("read as", ", ".join(f"{key} {json.dumps(value)}" for key, value in decided.items()))
    skipped = f", and {found['skipped_rows']:,} skipped (see the warnings)" if found["skipped_rows"] else ""
    yield _field("rows", f"{found['rows']:,}{skipped}")
    if found["split_rows"]:
        yield _field(
            "splits", ", ".join(f"{count:,} {split}" for split, count in found["split_rows"].items())
        )
    yield _field("text", " and ".join(map(repr, found["text_columns"])))
    for column, task in found["tasks"].items():
        yield _field("label", f"{column!r}: {task['kind']}, {task['rows']:,} rows")
        yield _field("", _balance(task))
    if not found["tasks"]:
        yield _field("label", "none found; if there is one, name it with --label")
    if "unused_columns" in found:
        yield _field("not used", f"{', '.join(map(repr, found['unused_columns']))}; choose with --label")
    if "splits" in found:
        yield _field(
            "also holds", ", ".join(f"{split} under {key!r}" for split, key in found["splits"].items())
        )
    yield _field("words", _lengths(found["lengths"]))
    yield from _last_lines(found)


def _config_lines(found: dict[str, Any]) -> Iterator[str]:
    for name, task in found["tasks"].items():
        yield f"{name}: {task['kind']}{' of pairs' * task['pair']}"
        for split, about in task["splits"].items():
            yield _field(split, f"{about['rows']:,} rows{', carved' * about.get('carved', False)}")
            yield _field("", _balance(about))
            yield _field("", f"words: {_lengths(about['lengths'])}")
            if about.get("unseen_labels"):
                yield _field("", f"not among the training labels: {', '.join(about['unseen_labels'][:20])}")
            if about["left_out_rows"]:
                yield _field(
                    "", f"left out, since dev or test has their texts: {about['left_out_rows']:,} rows"
                )
            overlaps = {name: about.get("rows_in_train"), **about.get("rows_in_train_of", {})}
            if shown := [f"{count:,} in {other}" for other, count in overlaps.items() if count]:
                yield _field("", f"rows that also occur in training data: {', '.join(shown)}")
        yield from _last_lines(task)


def _last_lines(found: dict[str, Any]) -> Iterator[str]:
    if found["vector_coverage"] is not None:
        yield _field("vectors", f"{found['vector_coverage']:.1%} of tokens have one")
    for index, example in enumerate(found["examples"]):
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
    if about["labels"] is None:
        return "scores from {min:g} to {max:g}, mean {mean:.3g}".format(**about["scores"])
    counts = sorted(about["labels"].items(), key=lambda item: -item[1])
    total = about["rows"] if "labels_per_row" in about else sum(about["labels"].values())
    shown = [f"{label[:40]}: {count:,} ({count / total:.0%})" for label, count in counts[:_SHOWN_LABELS]]
    return ", ".join(shown) + (f" and {len(counts) - len(shown):,} more" if len(counts) > len(shown) else "")


def _lengths(lengths: dict[str, int]) -> str:
    return "{min:,} to {max:,} per text, median {median:,}, 95% within {p95:,}".format(**lengths)
