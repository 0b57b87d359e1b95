"""The page of file layouts and limits, from the readers' docstrings and constants."""

import importlib
import inspect
import re
import typing
from collections.abc import Iterator

from mtl_jax.config.data import Format
from mtl_jax.data.files import limits
from tools.reference.markdown import page, table

# These are paths into JSON, and have no module.
_BY_PATHS = {
    "rasa": "Rasa's YAML with `nlu`, or its JSON with `rasa_nlu_data`. It gives `intent` and `entities`.",
    "chat": "`messages` with `role` and `content`, or ShareGPT's `conversations`. The user's turn is "
    "the text, and the assistant's is the label.",
}


def formats_page() -> str:
    constants = re.findall(r"^([A-Z_]+) = .*  # (.*)\.$", inspect.getsource(limits), re.MULTILINE)
    rows = [(about, f"{getattr(limits, name):,}") for name, about in constants]
    about = (
        "These layouts of annotation tools and data sets are recognised by themselves. `--format NAME` "
        "forces one, and a plain format such as `--format jsonl` turns the recognition off."
    )
    limit = "A file past one of these limits is refused."
    return page(
        "File layouts and limits", [about, *_layouts(), "## Limits", limit, table(["What", "Most"], rows)]
    )


def _layouts() -> Iterator[str]:
    names = typing.get_args(Format)
    for name in sorted(names[names.index("doccano") :]):
        yield f"## {name}"
        if name in _BY_PATHS:
            yield _BY_PATHS[name]
        else:
            module = importlib.import_module(f"mtl_jax.data.files.layouts.{name.replace('-', '_')}")
            yield inspect.getdoc(module) or ""
