"""Files whose lines belong together: `seq.in`, `seq.out` and `label`, or `text.txt` and `labels.txt`.

Name the folder, or the file of texts. The first form gives the tasks `slots` and `intent`.
"""

import re
from pathlib import Path

from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import TextFile, read_head
from mtl_jax.errors import UserError

# The ends of the files' names. All begin alike, as in `train_text.txt` and `train_labels.txt`.
_TEXTS = re.compile(r"(.*[._-]|)(?:seq\.in|(?:texts?|words|sentences)\.txt)")
_TAGS, _LABELS = ("seq.out", "tags.txt"), ("label", "label.txt", "labels.txt")


def _columns(path: Path) -> dict[str, Path]:
    """Returns the file of each column. `path` is the texts' file, or a folder with only one such."""
    if path.is_dir():
        groups = [columns for file in path.iterdir() if file.is_file() and (columns := _columns(file))]
        return groups[0] if len(groups) == 1 else {}
    if not (match := _TEXTS.fullmatch(path.name)):
        return {}
    tags, labels = (
        next((file for end in ends if (file := path.with_name(match[1] + end)).is_file()), None)
        for ends in (_TAGS, _LABELS)
    )
    if tags:
        return {"words": path, "slots": tags, "intent": labels} if labels else {"words": path, "tags": tags}
    return {"text": path, "label": labels} if labels else {}


def files(path: Path) -> list[Path]:
    return list(_columns(path).values())


def recognises(path: Path) -> bool:
    return bool(_columns(path))


def table(path: Path, encoding: str | None, notes: Notes) -> Table:
    paths, columns = _columns(path), list[list[str]]()
    for name, column_path in paths.items():
        file = TextFile(column_path, read_head(column_path), encoding, notes)
        notes.decisions.setdefault("encoding", file.encoding)
        file.check_length()
        lines = [line for _, line in file.lines(notes)]
        while lines and not lines[-1].strip():
            lines.pop()
        if columns and len(lines) != len(columns[0]):
            raise UserError(
                f"{column_path} has {len(lines):,} lines, and {files(path)[0]} has {len(columns[0]):,}. "
                "Give each text one line in each. If they do not belong together, give the "
                f"{option('format')}."
            )
        columns.append(
            [cell_text(line.split()) for line in lines] if name in ("words", "slots", "tags") else lines
        )
    rows = enumerate(zip(*columns, strict=True), 1)
    filled = ((number, row) for number, row in rows if "".join(row).strip("[] \t"))
    return Table(list(paths), filled, labels=list(paths)[1:])
