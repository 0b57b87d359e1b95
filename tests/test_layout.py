"""The package's imports point down its list of folders, and the docs name only what exists."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import from its own line and from those below it.
LAYERS = [
    "cli __main__ launch estimator",
    "search grouping planning study report shipping labelling",
    "experiment",
    "training",
    "tracking",
    "linear",
    "inference",
    "evaluation",
    "runs",
    "methods models losses encoders",
    "data",
    "kinds layers tasks metrics",
    "config",
    "system",
    "registry errors __init__",
]
RANKS = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}


def sources():
    paths = {path.relative_to(ROOT / "mtl_jax"): path for path in (ROOT / "mtl_jax").rglob("*.py")}
    paths |= {path.relative_to(ROOT): path for path in (ROOT / "launch").glob("*.py")}
    return {
        ".".join(name.with_suffix("").parts).removesuffix(".__init__"): path for name, path in paths.items()
    }


def imported(node, modules):
    """The package's modules that a syntax tree imports, inside functions too, but not for type hints."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "mtl_jax":
        for alias in node.names:
            whole = f"{node.module}.{alias.name}".removeprefix("mtl_jax.")
            yield whole if whole in modules else node.module.partition(".")[2] or "__init__"
    for child in ast.iter_child_nodes(node):
        yield from imported(child, modules)


@pytest.fixture(scope="module")
def imports():
    modules = sources()
    return {
        name: set(imported(ast.parse(path.read_text()), modules)) - {name} for name, path in modules.items()
    }


def test_imports_point_down(imports):
    def rank(module):
        return RANKS[module.partition(".")[0]]

    assert len(imports) > 100
    assert [
        (name, other) for name, others in imports.items() for other in others if rank(other) < rank(name)
    ] == []


def test_no_files_import_each_other_in_a_circle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) >= len(imports)


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [
        (r"\b(psum|pmean|pmax|psum_scatter|AXIS)\b", {"system.collectives", "system.devices"}),
        (r"\bjax\._src\b|\bjaxlib import\b|_background_serialize", {"system.private_apis"}),
        (r"(read|write)_json\(RESULTS", {"evaluation.results"}),
    ],
)
def test_what_has_one_home_stays_there(pattern, homes):
    assert {name for name, path in sources().items() if re.search(pattern, path.read_text())} == homes


def documented_names():
    text = "\n".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("[sg]*/*.md")])
    names = set(re.findall(r"(?<![\w/])(?<!from )mtl_jax(?:\.\w+)+", text))
    for module, listed in re.findall(r"from (mtl_jax[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{name.strip()}" for name in listed.split(",")}
    return sorted(names)


@pytest.mark.parametrize("name", documented_names())
def test_a_name_in_the_docs_can_be_imported(name):
    found, *rest = name.split(".")
    found = importlib.import_module(found)
    for part in rest:
        found = getattr(found, part, None) or importlib.import_module(f"{found.__name__}.{part}")
    assert found is not None
