"""Writes the table of keys at the end of docs/config.md."""

import json
import typing
from pathlib import Path

from mtl_jax.config.overrides import walk_keys

PAGE = Path(__file__).parents[1] / "docs" / "config.md"


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


def page():
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in walk_keys():
        if not key.startswith(("auxiliary.treebank.", "auxiliary.chunks.")):
            default, options = field.get_default(call_default_factory=True), choices(field.annotation)
            text = ",".join(default) if isinstance(default, tuple) else json.dumps(default).strip('"')
            shown = "" if default in (None, (), {}) else f"`{text}`"
            listed = f" Choices: {', '.join(f'`{option}`' for option in options)}." * (len(options) > 1)
            lines.append(f"| `{key}` | {shown} | {field.description}{listed} |")
    return PAGE.read_text().partition("-->")[0] + "-->\n\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
