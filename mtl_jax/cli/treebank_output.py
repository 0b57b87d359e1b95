"""`predict`'s tags and trees as CoNLL-U."""

import itertools
from collections.abc import Iterator
from typing import Any

from mtl_jax.cli.answer_files import Answered
from mtl_jax.data.files.conll import TREEBANK_COLUMNS
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

SUFFIX = ".conllu"
_TAG_COLUMNS = ("lemma", "upos", "xpos", "feats")


def treebank_lines(tasks: list[Task], rows: Answered, original: Iterator[str] | None) -> Iterator[str]:
    """Yields the lines of a CoNLL-U file with the tasks' answers in their columns.

    With the `original` lines of the input, all else stays: comments, ranges of words and other columns.
    """
    columns = [name for task in tasks for name in _columns(task)]
    if repeated := [name for name in columns if columns.count(name) > 1 and name != "misc"]:
        raise UserError(f"Two tasks would fill CoNLL-U's column {repeated[0]}. Choose one with --task.")
    sentences = (_words(tasks, answers) for _, answers in rows)
    if original is None:
        for words in filter(None, sentences):
            yield from (_line(["_"] * len(TREEBANK_COLUMNS), word) for word in words)
            yield ""
        return
    remaining = itertools.chain.from_iterable(sentences)
    for line in original:
        cells = line.split("\t") if "\t" in line else line.split()
        if cells and cells[0].isdecimal():
            word = next(remaining)
            line = _line(cells, {name: word[name] for name in columns})
        yield line
    next(remaining, None)  # The reader reports a broken last sentence when it ends.


def _columns(task: Task) -> list[str]:
    if not task.word_level:
        raise UserError(f"CoNLL-U has no place for {task.name}, a {task.kind} task. Choose with --task.")
    if task.kind == "parsing":
        return ["head", "deprel"]
    return [task.label_column if task.label_column in _TAG_COLUMNS else "misc"]


def _words(tasks: list[Task], answers: dict[str, dict[str, Any]]) -> list[dict[str, str]]:
    """Returns each word's cells by column. Tags that have no column of their own go into `misc`."""
    words = [{"id": str(at), "form": form} for at, form in enumerate(answers[tasks[0].name]["words"], 1)]
    for task in tasks:
        keys = ("heads", "relations") if task.kind == "parsing" else ("tags",)
        for column, key in zip(_columns(task), keys, strict=True):
            for word, value in zip(words, answers[task.name][key], strict=True):
                word[column] = (
                    _with_entry(word.get(column, "_"), f"{task.name}={value}")
                    if column == "misc"
                    else str(value)
                )
    return words


def _with_entry(misc: str, entry: str) -> str:
    return entry if misc == "_" else f"{misc}|{entry}"


def _line(cells: list[str], word: dict[str, str]) -> str:
    row = dict(itertools.zip_longest(TREEBANK_COLUMNS, cells[: len(TREEBANK_COLUMNS)], fillvalue="_"))
    misc = {"misc": _with_entry(row["misc"], word["misc"])} if "misc" in word else {}
    return "\t".join(
        (row | {name: " ".join(cell.split()) or "_" for name, cell in word.items()} | misc).values()
    )
