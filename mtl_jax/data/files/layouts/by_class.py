"""Examples that are listed under their class, as in Rasa's YAML and many chatbots' `intents.json`.

A row looks like `{"tag": "order", "patterns": ["...", "..."]}`, or has `examples` or `utterances`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from mtl_jax.data.files.layouts.brackets import without_brackets
from mtl_jax.data.files.names import name_key
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records

_CLASS = ("intent", "tag", "label", "class", "category", "name")
_EXAMPLES = ("examples", "patterns", "utterances", "samples", "trainingphrases", "questions", "texts", "text")


def _key(record: dict[str, Any], known: Iterable[str]) -> str | None:
    keys = {name_key(key): key for key in record}
    return next((keys[name] for name in known if name in keys), None)


def _examples(record: dict[str, Any]) -> list[dict[str, Any]]:
    examples = record.get(_key(record, _EXAMPLES) or "")
    if isinstance(examples, str) and "examples" in record:  # Rasa's block of lines, each after a dash.
        examples = [
            line.strip().removeprefix("-") for line in examples.split("\n") if line.strip().startswith("-")
        ]
    if not isinstance(examples, list):
        return []
    items = [item if isinstance(item, dict) else {"text": item} for item in examples]
    return items if all(isinstance(item.get("text"), str) for item in items) else []


def recognises(sample: list[dict[str, Any]]) -> bool:
    """Returns whether each class stands once, above several texts. Documents repeat their classes."""
    names = [record.get(_key(record, _CLASS) or "") for record in sample]
    texts = [example["text"] for record in sample for example in _examples(record)]
    if not texts or not all(isinstance(name, str) for name in names):
        return False
    beside_text = any(isinstance(record.get("text"), str) for record in sample)
    words = _key(sample[0], _EXAMPLES) == "text" and 3 * sum(" " in text for text in texts) < len(texts)
    return len(set(names)) > 0.8 * len(names) and not (beside_text or words)


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    for number, record in records:
        key, examples = _key(record, _CLASS), _examples(record)
        if key is None or not examples:
            notes.skip(number, "not a class with a list of texts")
            continue
        labels += [name for name in (key, "entities") if name not in labels]
        for example in examples:
            text, spans = without_brackets(example["text"].strip())
            if example.get("entities"):
                text, spans = example["text"], example["entities"]
            yield number, {"text": text, key: record[key], "entities": spans}
