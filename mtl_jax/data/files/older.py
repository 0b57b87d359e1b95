"""Settings under which files are read as earlier versions read them, so that old runs find their rows."""

import codecs
from typing import Any

# For `encoding`: UTF-8 in which a stray byte is read as Windows-1252. The Amazon reviews have such bytes.
UTF8_WITH_WINDOWS_BYTES = "utf-8:windows-1252"
_FIRST_ANNOTATION = "(annotations[?ground_truth && !was_cancelled] || annotations[?!was_cancelled])[:1]"
_CHANGES: list[dict[str, Any]] = [
    {},
    {"encoding": UTF8_WITH_WINDOWS_BYTES},
    {"quoting": True},  # Escapes were text.
    {"missing": "-1"},  # Also, `_` was a tag, and doccano's unopened texts had no entities.
    *({"format": name} for name in ("csv", "jsonl", "json", "xlsx", "parquet")),  # Fewer layouts were known.
    {"rows": f"[].merge(@, {{annotations: {_FIRST_ANNOTATION}}})"},  # Label Studio had no majority.
    {"rows": "[].merge(@, {_view_id: 'ner_manual', _annotator_id: '', _session_id: ''})"},  # For Prodigy.
]
# Each goes with the columns that a run stored, and undoes one later change.
EARLIER_READINGS = [{"split": "", "offsets": "characters"} | change for change in _CHANGES]


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows)
