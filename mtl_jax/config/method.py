"""What the name of a method stands for."""

import dataclasses
from typing import Literal

from mtl_jax.errors import suggest


@dataclasses.dataclass(frozen=True)
class Method:
    family: Literal["towers", "stack"]  # Li's shared/private framework, or Yang's stack of blocks.
    independent: bool = False  # One model per task.
    letters: str = ""  # Li's mechanisms.
    shared_layers: int = 0  # At least so many; mechanisms may ask for more.
    activation: Literal["identity", "constant", "generated"] = "identity"
    metric: Literal["none", "gaussian", "learned"] = "none"


NAMED_METHODS = {
    "single": Method("towers", independent=True),
    "slh": Method("towers", independent=True, letters="A"),
    "shared-private": Method("towers", shared_layers=3),
    "single-stack": Method("stack", independent=True),
    "hard": Method("stack"),
    "taan": Method("stack", activation="constant", metric="gaussian"),
    "htan": Method("stack", activation="generated"),
    "htan-gauss": Method("stack", activation="generated", metric="gaussian"),
    "htan-spd": Method("stack", activation="generated", metric="learned"),
}


def canonical_name(name: str, any_letter: bool = False) -> str:
    """`HTAN_SPD` gives `htan-spd`, and `cab` gives `ABC`. A user's modules may add letters."""
    named = name.strip().lower().replace("_", "-")
    if named in NAMED_METHODS:
        return named
    letters = sorted(named.upper())
    allowed = named.isalpha() if any_letter else set(letters) <= set("ABCDE")
    if letters and allowed and len(set(letters)) == len(letters):
        return "".join(letters)
    hint = suggest(named, NAMED_METHODS)
    raise ValueError(f"{name!r} is not a method. {hint} Letters from ABCDE, each once, also serve.")


def describe_method(name: str, pretrained: bool) -> Method:
    if pretrained and name == "single":
        return NAMED_METHODS["single-stack"]
    return NAMED_METHODS.get(name) or Method("towers", letters=name)
