"""Counts a compiled step's kernel launches, from its optimised HLO."""

import functools
import re

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.\-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r"= .*?[\]})] ([a-z][a-z\-]*)\(")  # It follows the result's shape.
_TRIPS = re.compile(r'known_trip_count":\{"n":"(\d+)"')
_BRANCHES = re.compile(r"branch_computations=\{([^}]*)\}|(?:true|false)_computation=(%?[\w.\-]+)")
_CALLED = re.compile(r"\b(?:body|to_apply)=(%?[\w.\-]+)")
_FREE = (None, "parameter", "tuple", "get-tuple-element", "bitcast", "constant")


def count_launches(hlo: str, branch: str = "longest") -> int:
    """Returns the number of kernels that one run of the program launches.

    Every instruction counts but parameters, tuples, bitcasts and constants, and a loop's body once per trip.
    A conditional counts as its `longest` or its `shortest` branch, and a loop of unknown length as one trip.
    """
    computations = _COMPUTATION.findall(hlo)
    bodies, choose = {name: body for _, name, body in computations}, {"longest": max, "shortest": min}[branch]

    def of_instruction(line: str) -> int:
        operation = _operation(line)
        if operation == "while":
            return (int(known[1]) if (known := _TRIPS.search(line)) else 1) * count(_CALLED.findall(line)[0])
        if operation == "conditional":
            names = ",".join(several or one for several, one in _BRANCHES.findall(line))
            return choose(map(count, names.split(",")))
        return count(_CALLED.findall(line)[0]) if operation == "call" else int(operation not in _FREE)

    @functools.cache
    def count(name: str) -> int:
        return sum(map(of_instruction, bodies[name.strip().lstrip("%")].splitlines()))

    return count(next(name for entry, name, _ in computations if entry))


def has_open_loop(hlo: str) -> bool:
    """Returns whether some loop's number of trips depends on the data."""
    return any(_operation(line) == "while" and not _TRIPS.search(line) for line in hlo.splitlines())


def _operation(line: str) -> str | None:
    return match[1] if (match := _OPERATION.search(line)) else None
