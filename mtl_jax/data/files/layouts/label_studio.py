"""Label Studio's exports. Each control of the form gives a column, named by its `from_name`.

It may be the JSON export, JSON-MIN or CSV, with choices, a taxonomy, labels, a rating or a number. Controls
about one span are not used. An annotation that is marked as ground truth beats the majority.
"""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.annotators import votes_cell
from mtl_jax.data.files.notes import Notes, listing
from mtl_jax.data.files.records import Records

_BOOKKEEPING = ("annotation_id", "created_at", "updated_at", "lead_time")
_TYPES = ("labels", "choices", "taxonomy", "rating", "number")


def recognises(sample: list[dict[str, Any]]) -> bool:
    return any(_is_whole(record) or {"annotation_id", "annotator"} <= record.keys() for record in sample)


def _is_whole(record: dict[str, Any]) -> bool:
    """Returns whether the record is a full task. JSON-MIN and CSV have a row for each annotation."""
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    unused: set[str] = set()
    tasks = []
    for number, record in records:
        data, results = (record["data"], None) if _is_whole(record) else _minimal(record)
        try:
            if results is None:
                done = [
                    annotation for annotation in record["annotations"] if not annotation.get("was_cancelled")
                ]
                results = [
                    annotation["result"] for annotation in [d for d in done if d.get("ground_truth")] or done
                ]
            annotations = [_columns(result, unused) for result in results]
        except (AttributeError, KeyError, TypeError):
            notes.keep(number, "an annotation that is not in Label Studio's form was left out")
            annotations = []
        tasks.append((number, record, data, annotations))
    given = [item for *_, annotations in tasks for answers in annotations for item in answers.items()]
    controls = list(dict.fromkeys(name for name, _ in given))
    if all(_is_whole(record) for _, record, *_ in tasks):  # Elsewhere a single choice looks like data.
        labels += controls
    # A control that was left alone is absent. For spans, and where several may be chosen, that means none.
    lists = [(name, value) for name, value in given if isinstance(value, list) and value]
    empty = {name: list[Any]() for name, items in lists if items[1:] or isinstance(items[0], dict)}
    if unused:
        notes.remarks.append(f"results of the types {listing(sorted(unused))} are not used.")
    for number, record, data, annotations in tasks:
        row = {name: votes_cell((empty | answers).get(name) for answers in annotations) for name in controls}
        data = {f"data.{key}" if key in labels else key: value for key, value in data.items()}
        yield number, {"id": record.get("id")} | data | {k: v for k, v in row.items() if k not in data}


def _minimal(record: dict[str, Any]) -> tuple[dict[str, Any], list[list[dict[str, Any]]]]:
    """Returns the plain fields of a row of JSON-MIN, and the others as the results of its one annotation."""
    data, results = {}, []
    for name, field in record.items():
        values = field if isinstance(field, list) else [field]
        types = [
            next((t for t in _TYPES if isinstance(value, dict) and t in value), None) for value in values
        ]
        if types and all(types):
            results += [
                {"from_name": name, "type": t, "value": v} for t, v in zip(types, values, strict=True)
            ]
        elif name not in _BOOKKEEPING:
            data[name] = field
    return data, [results] if record.get("annotation_id") not in (None, "") else []


def _columns(results: list[dict[str, Any]], unused: set[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for result in results:
        form, name, value = result["type"], str(result.get("from_name")), result.get("value", {})
        if form == "labels":
            columns.setdefault(name, []).append(value)
        elif "start" in value or form not in _TYPES:
            unused.add(f"{form} of a span" if "start" in value else str(form))
        elif form == "choices":
            columns[name] = sorted(value["choices"])
        elif form == "taxonomy":
            columns[name] = sorted("/".join(path) for path in value["taxonomy"])
        else:
            columns[name] = value[form]
    return columns
