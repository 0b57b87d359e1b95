"""What `compare` trains, so that a config can stand for a whole table."""

import math
from typing import Any, Literal

import pydantic
from pydantic import Field, PositiveInt

from mtl_jax.config.section import Section


class StudyConfig(Section):
    """The keys `study.*`, which only `compare` reads. Its flags of the same names replace them."""

    methods: tuple[str, ...] = ()
    """Methods or variants. Their baselines are added. By default the config's method."""
    seeds: int = Field(3, ge=1)
    """How many seeds of each to train."""
    tune: dict[str, tuple[Any, ...] | str] = Field(default_factory=dict)
    """The keys to choose on dev for each method, each with a list of values or a range `LOW:HIGH`."""
    trials: int | None = Field(None, ge=1)
    """How many settings each method tries. By default every combination of lists, or 8 with a range."""
    rows: tuple[PositiveInt | Literal["all"], ...] = ()
    """For a learning curve: the numbers of training rows that each task gets, such as `50,200,all`."""

    @pydantic.field_validator("tune")
    @classmethod
    def _lists_or_ranges(cls, tune: dict[str, Any]) -> dict[str, Any]:
        spaces: dict[str, Any] = {}
        for key, space in tune.items():
            if isinstance(space, str) and not bounds_of(space):
                space = tuple(part.strip() for part in space.split(",") if part.strip())
            if not isinstance(space, str) and len(space) < 2:
                raise ValueError(f"{key} needs two values or more, or a rising range such as 1e-4:1e-2.")
            spaces[key] = space
        return spaces


def bounds_of(text: str) -> tuple[float, float] | None:
    """Returns the ends of a range `LOW:HIGH`, or None if the text is no such range."""
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        return None
    return (low, high) if -math.inf < low < high < math.inf else None
