"""The settings under which files are read as earlier releases read them."""

from collections.abc import Iterator, Sequence
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.conll import LAST
from mtl_jax.data.files.text import UTF8_WITH_WINDOWS_BYTES
from mtl_jax.tasks import Task

_FIRST_ANNOTATION = "(annotations[?ground_truth && !was_cancelled] || annotations[?!was_cancelled])[:1]"
_OF_BOTH_FORMATS: list[dict[str, Any]] = [
    {},
    {"encoding": UTF8_WITH_WINDOWS_BYTES},
    {"quoting": True},  # Escapes and single quotes were text.
]
# Each undoes one later change. Before all of them, no column named the split, and spans counted characters.
_CHANGES: list[dict[str, Any]] = [
    *_OF_BOTH_FORMATS,
    # Format 1 kept classes as numbers, and knew no marks for a missing label.
    *({"label_names": False, "missing": ""} | change for change in _OF_BOTH_FORMATS),
    {"missing": "-1"},  # Also, `_` was a tag, and doccano's unopened texts had no entities.
    *({"format": name} for name in ("csv", "jsonl", "json", "xlsx", "parquet")),  # Fewer layouts were known.
    {"rows": f"[].merge(@, {{annotations: {_FIRST_ANNOTATION}}})"},  # Label Studio had no majority.
    {"rows": "[].merge(@, {_view_id: 'ner_manual', _annotator_id: '', _session_id: ''})"},  # For Prodigy.
]
EARLIER_READINGS = [{"split": "", "offsets": "characters"} | change for change in _CHANGES]


def earlier_entries(entry: TaskConfig, tasks: Sequence[Task]) -> Iterator[TaskConfig]:
    """Yields a config's entry with each earlier reading, and with the columns that gave it these tasks."""
    for reading in EARLIER_READINGS:
        changes = {
            key: value
            for key, value in (reading | _columns(tasks)).items()
            if getattr(entry, key) is None or (key == "encoding" and entry.encoding == "utf-8")
        }
        yield entry if entry.dataset else entry.model_copy(update=changes)


def _columns(tasks: Sequence[Task]) -> dict[str, Any]:
    if not tasks:
        return {}
    labels, kinds = tuple(task.label_column for task in tasks), {task.kind for task in tasks}
    if labels == (LAST,):
        return {"format": "conll", "label": LAST}
    return {"text": tasks[0].text_columns, "label": labels, "kind": kinds.pop() if len(kinds) == 1 else None}
