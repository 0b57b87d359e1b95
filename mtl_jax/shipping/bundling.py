"""Makes an export's `predictor.py`: our own `inference.portable` and all that it uses, in one file.

Each definition is copied as it stands, so there is no second implementation to keep in step.
"""

import ast
import dataclasses
import functools
import importlib.util
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mtl_jax import __version__

_PACKAGE, _ENTRY = "mtl_jax", ("mtl_jax.inference.portable", "load")
_INSTEAD = {("mtl_jax.kinds", "kind_of"): "mtl_jax.kinds.built_in"}  # It needs no registry.
# The methods that answering needs, of classes that have others for training. Those that they call on `self`
# come with them. Other classes are copied whole.
_DECODING = """
    in_units at_words join_windows decode mean_of answers of_sentence calibrated confidence spans
    prominence label_probabilities span_probabilities rows_of
"""
_METHODS = {
    "mtl_jax.kinds.": _DECODING,
    "mtl_jax.data.examples": "__len__",
    "mtl_jax.data.tokens.tokenizer": "__init__ from_json frame unknown encode with_offsets pieces",
    "mtl_jax.inference.ensemble": "tokenizer same_inputs _passes",
}
_TRAINING_ONLY = {
    "mtl_jax.data.tokens.preprocessor": "encode _stored_arrays",
    "mtl_jax.data.tokens.rows": "at_starts longest token_counts first_windows",
    "mtl_jax.kinds.sequences": "join_windows",  # The graph does it.
}
_HEADER = f'''"""Answers texts with the ONNX export in this folder.

    pip install numpy onnxruntime regex tokenizers

    import predictor
    predictor.load("FOLDER").predict_all(["a text"])

This is a copy of the code with which mtl_jax {__version__} does the same. MIT licence.
"""
'''


@dataclasses.dataclass(frozen=True)
class _Module:
    name: str
    lines: list[str]
    definitions: dict[str, ast.stmt]  # By each name that they bind.
    imports: dict[str, tuple[str, str | None]]  # By local name: the module, and the name in it.


@functools.cache
def predictor_source() -> str:
    """Returns the text of `predictor.py`."""
    copied: dict[str, tuple[str, str]] = {}  # By name: its module, and its source. Each follows what it uses.
    imports, begun = set[str](), dict[str, str]()

    def copy(module_name: str, name: str) -> None:
        module = _read(_INSTEAD.get((module_name, name), module_name))
        if name in module.imports:
            source, original = module.imports[name]
            if source.partition(".")[0] == _PACKAGE:
                return copy(source, name)
            target = original or source
            statement = f"from {source} import {target}" if original else f"import {target}"
            return imports.add(statement if target == name else f"{statement} as {name}")
        if name not in module.definitions or begun.setdefault(name, module.name) != module.name:
            assert name not in module.definitions, f"Two modules define {name}."
            return None
        if name not in copied and (key := f"{module.name}:{name}") not in begun:
            begun[key] = name
            node = module.definitions[name]
            dropped = list(_dropped(module.name, node))
            for used in dict.fromkeys(_names_in(node, dropped)):
                copy(module.name, used)
            copied[name] = module.name, _text(module.lines, node, dropped)
        return None

    copy(*_ENTRY)
    definitions = dict.fromkeys(text for _, text in copied.values())  # A statement may bind several names.
    return "\n".join(
        [
            _HEADER,
            *sorted(imports, key=lambda line: (line[0] == "f", line)),
            "\n",
            "\n\n\n".join(definitions),
            "",
        ]
    )


@functools.cache
def _read(name: str) -> _Module:
    spec = importlib.util.find_spec(name)
    assert spec is not None
    source = Path(str(spec.origin)).read_text(encoding="utf-8")
    module, tree = _Module(name, source.splitlines(), {}, {}), ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            module.definitions[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            bound = (
                each
                for each in ast.walk(node)
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            )
            module.definitions.update(dict.fromkeys((each.id for each in bound), node))
        elif isinstance(node, ast.Import):
            module.imports.update({alias.asname or alias.name: (alias.name, None) for alias in node.names})
    at_top = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    inside = [node for top in module.definitions.values() for node in ast.walk(top) if _imports_ours(node)]
    for statement in (*at_top, *inside):
        assert isinstance(statement, ast.ImportFrom)
        module.imports.update(
            {alias.asname or alias.name: (str(statement.module), alias.name) for alias in statement.names}
        )
    return module


def _imports_ours(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and str(node.module).partition(".")[0] == _PACKAGE


def _dropped(module: str, node: ast.stmt) -> Iterator[ast.stmt]:
    """Yields the parts of a definition that are not copied: methods for training, and imports of our own."""
    if isinstance(node, ast.ClassDef):
        methods = {part.name: part for part in node.body if isinstance(part, ast.FunctionDef)}
        listed = (names.split() for start, names in _METHODS.items() if module.startswith(start))
        for_training = _TRAINING_ONLY.get(module, "").split()
        usable = {name: method for name, method in methods.items() if name not in for_training}
        kept = _with_callees(next(listed, usable), usable)
        yield from (method for name, method in methods.items() if name not in kept)
    yield from (each for each in ast.walk(node) if _imports_ours(each))  # type: ignore[misc]


def _with_callees(names: Iterable[str], methods: dict[str, ast.FunctionDef]) -> set[str]:
    """Returns those of a class's methods that have these names, or that they reach through `self`."""
    reached, waiting = set[str](), list(names)
    while waiting:
        if (name := waiting.pop()) in methods and name not in reached:
            reached.add(name)
            uses = (node for node in ast.walk(methods[name]) if isinstance(node, ast.Attribute))
            waiting += [use.attr for use in uses if ast.unparse(use.value) == "self"]
    return reached


def _names_in(node: ast.AST, dropped: list[ast.stmt]) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    for child in ast.iter_child_nodes(node):
        if child not in dropped:
            yield from _names_in(child, dropped)


def _text(lines: list[str], node: ast.stmt, dropped: list[ast.stmt]) -> str:
    def span(part: ast.stmt) -> range:
        return range(
            min(each.lineno for each in [part, *getattr(part, "decorator_list", ())]) - 1,
            part.end_lineno or 0,
        )

    gone = {number for part in dropped for number in span(part)}
    text = "\n".join(lines[number] for number in span(node) if number not in gone)
    return re.sub(r"\n{3,}", "\n\n", text).rstrip()
