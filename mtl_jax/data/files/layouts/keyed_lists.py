"""One JSON object with its rows in a list under a key, or in one such list for each split."""

from typing import Any

from mtl_jax.data.files.names import find_column, split_of
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.errors import UserError


def items_of(document: Any, wanted: str | None, notes: Notes) -> list[Any]:
    """`wanted` is a key. The keys of the other splits go to the notes' decisions."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    keys = [
        key
        for key, own in document.items()
        if own and isinstance(own, list) and isinstance(own[0], list | dict)
    ]
    if not keys or isinstance(document.get("text"), str):  # A single row.
        return [document]
    splits = {split: key for key in keys if (split := split_of(key))}
    if wanted is not None:
        if (index := find_column(keys, wanted)) is None:
            raise UserError(f"{notes.path} has no rows under {wanted!r}. They are under {listing(keys)}.")
        key = keys[index]
    elif len(keys) > 1 and "train" not in splits:
        raise UserError(f"{notes.path} has rows under {listing(keys)}. Choose one with {option('sheet')}.")
    else:
        key = splits.pop("train", keys[0])
        if len(keys) > 1:
            notes.decisions["splits"] = splits
        if unused := [other for other in keys if other not in (key, *splits.values())]:
            notes.remarks.append(f"the rows under {listing(unused)} are not used. See {option('sheet')}.")
    notes.decisions["sheet"] = key
    return document[key]
