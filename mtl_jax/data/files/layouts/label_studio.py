"""Label Studio's JSON exports. Each control of the form gives a column, named by its `from_name`."""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.notes import Notes, listing
from mtl_jax.data.files.records import Records

_BOOKKEEPING = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time")


def recognises(record: dict[str, Any]) -> bool:
    whole = isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)
    return whole or _is_minimal(record)


def _is_minimal(record: dict[str, Any]) -> bool:
    """JSON-MIN has the data and the answers side by side, and does not say which is which."""
    return {"annotation_id", "annotator"} <= record.keys()


def _minimal(record: dict[str, Any]) -> dict[str, Any]:
    row = {key: value for key, value in record.items() if key not in _BOOKKEEPING}
    return {key: own.get("choices", own) if isinstance(own, dict) else own for key, own in row.items()}


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    unused: set[str] = set()
    tasks = [(number, record, _answers(record, number, unused, notes)) for number, record in records]
    given = [(name, value) for *_, answers in tasks for name, value in (answers or {}).items()]
    labels += dict.fromkeys(name for name, _ in given)
    # A control that was left alone is absent. For spans, and where several may be chosen, that means none.
    lists = [(name, value) for name, value in given if isinstance(value, list) and value]
    many = {name: list[Any]() for name, items in lists if items[1:] or isinstance(items[0], dict)}
    if unused:
        notes.remarks.append(f"results of the types {listing(sorted(unused))} are not used.")
    for number, record, answers in tasks:
        data = record["data"] if isinstance(record.get("data"), dict) else _minimal(record)
        row = {f"data.{key}" if key in labels else key: value for key, value in data.items()}
        yield number, {"id": record.get("id")} | row | ({} if answers is None else many | answers)


def _answers(record: dict[str, Any], number: int, unused: set[str], notes: Notes) -> dict[str, Any] | None:
    try:
        done = [own for own in record.get("annotations") or () if not own.get("was_cancelled")]
        done = [own for own in done if own.get("ground_truth")] or done
        found = [_columns(own["result"], unused) for own in done]
    except (AttributeError, KeyError, TypeError):
        notes.keep(number, "an annotation that is not in Label Studio's form was left out")
        return None
    if any(other != found[0] for other in found):
        notes.keep(number, "its annotations disagree, and the first was taken")
    return found[0] if found else None


def _columns(results: list[dict[str, Any]], unused: set[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for result in results:
        form, name, value = result["type"], str(result.get("from_name")), result.get("value", {})
        if form == "labels":
            columns.setdefault(name, []).append(value)
            columns[name].sort(key=str)
        elif form == "choices" and "start" not in value:  # Otherwise they are about one span.
            columns[name] = sorted(value["choices"])
        elif form == "taxonomy":
            columns[name] = sorted("/".join(path) for path in value["taxonomy"])
        elif form in ("rating", "number"):
            columns[name] = value[form]
        else:
            unused.add(str(form))
    return columns
