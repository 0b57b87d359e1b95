"""The flags that override what is worked out about a file."""

import argparse
import typing

import pydantic

from mtl_jax.config import TaskConfig
from mtl_jax.config.data import READING_KEYS, Format, Offsets
from mtl_jax.config.overrides import explain
from mtl_jax.errors import UserError
from mtl_jax.kinds import KINDS


def add_file_arguments(parser: argparse.ArgumentParser, short_names: bool = False) -> None:
    """Adds the flags that say how to read a file.

    `short_names` adds `--text`, `--label` and `--split`, for commands that have no other use for them.
    """
    add = parser.add_argument_group("reading a file", "Each is worked out if not given.").add_argument
    for key, summary in (("text", "give two for a pair"), ("label", "give several for several tasks")):
        add(
            f"--{key}-column",
            *([f"--{key}"] if short_names else []),
            action="append",
            metavar="COLUMN",
            help=f"by name, by number from 1, or by a path such as meta.tags[0]; {summary}",
        )
    add(
        "--split-column",
        *(["--split"] if short_names else []),
        metavar="COLUMN",
        help="the one that names each row's split; '' for none",
    )
    add("--rows", metavar="PATH", help="the list of rows in a JSON or YAML file, such as data.reviews")
    add("--offsets", choices=typing.get_args(Offsets), help="what the offsets of spans count")
    add("--kind", choices=[kind for kind in KINDS if kind != "mlm"], help="the kind of task")
    formats = typing.get_args(Format)
    add("--format", choices=formats, metavar="FORMAT", help=f"one of {', '.join(formats)}")
    add("--encoding", help="such as utf-8, cp1251 or shift_jis")
    add("--separator", help="one character, or tab, comma, semicolon, pipe or space")
    add("--quoting", action=argparse.BooleanOptionalAction, help="whether double quotes wrap cells")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    add("--skip-rows", type=int, metavar="N", help="lines or sheet rows above the table")
    add("--sheet", help="a workbook's sheet or a JSON object's key, by name or by number from 1")
    add("--decimal", choices=["point", "comma"], help="the decimal mark of scores")
    add("--label-separator", metavar="MARK", help="what joins the labels in a cell, such as / or space")
    add("--missing", metavar="MARKS", help="what stands for no label, such as ?,NA; '' for nothing")
    add(
        "--label-names",
        action=argparse.BooleanOptionalAction,
        help="whether to use a Parquet file's class names",
    )


def settings_from(arguments: argparse.Namespace) -> TaskConfig:
    """Returns the file flags as a task's settings."""
    given = {key: getattr(arguments, key) for key in ("kind", *READING_KEYS) if key != "split"}
    given["split"] = arguments.split_column
    for key, columns in (("text", arguments.text_column), ("label", arguments.label_column)):
        given[key] = columns[0] if columns and len(columns) == 1 else columns
    try:
        return TaskConfig(**given)
    except pydantic.ValidationError as error:
        raise UserError(explain(error)) from None
