"""The base of every config section."""

import os
from typing import Any

import pydantic


class Section(pydantic.BaseModel):
    """A frozen group of config keys, which refuses unknown ones and takes paths as strings."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _paths_are_texts(cls, value: Any) -> Any:
        if type(value) in (list, tuple) and any(isinstance(part, os.PathLike) for part in value):
            return tuple(map(cls._paths_are_texts, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value
