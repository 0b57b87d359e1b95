"""Label Studio's JSON export. Each control of the labelling form gives a column, named by its `from_name`."""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.notes import Notes, listing
from mtl_jax.data.files.records import Records


def recognises(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    unused: set[str] = set()
    tasks = [(number, record, _answers(record, number, unused, notes)) for number, record in records]
    given = [(name, value) for *_, answers in tasks for name, value in (answers or {}).items()]
    labels += dict.fromkeys(name for name, _ in given)
    # A control that was left alone is absent. For spans, and where several may be chosen, that means none.
    many = {name: [] for name, v in given if isinstance(v, list) and v and (v[1:] or isinstance(v[0], dict))}
    if unused:
        notes.remarks.append(f"results of the types {listing(sorted(unused))} are not used.")
    for number, record, answers in tasks:
        data = record["data"] if isinstance(record.get("data"), dict) else {}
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
