"""Keys whose default has changed since the first release. A run or study keeps the form it began with."""

from collections.abc import Mapping
from typing import Any

from mtl_jax.config.experiment import Config
from mtl_jax.config.overrides import override, validate

# Each is None until a run spells it out. By key: its value before the key existed, and today's default.
_FORMS: dict[str, tuple[Any, Any]] = {
    "data.long_texts": ("cut", "windows"),
    "data.overlap": ("keep", "auto"),
    "label_embedding.form": ("printed", "offset"),
    "adversarial.memory": (0, 8),
    "train.joint_rows": (False, True),
    "train.packing": (False, True),
    "train.recipe": (False, True),
}
FIRST_FORMS = {key: first for key, (first, _) in _FORMS.items()}


def stored_config(tree: Mapping[str, Any]) -> Config:
    """From a folder's JSON."""
    htan = {key: value for key, value in tree.get("htan", {}).items() if key != "form"}  # A key no more.
    return _filled(validate({**tree, "htan": htan}), FIRST_FORMS)


def with_forms(config: Config, before: Config | None = None) -> Config:
    """Spells out what `config` leaves open: as the folder that it continues has it, or else as is usual."""
    return _filled(config, {key: _value(before, key) if before else now for key, (_, now) in _FORMS.items()})


def _filled(config: Config, values: Mapping[str, Any]) -> Config:
    changes = {key: value for key, value in values.items() if _value(config, key) is None}
    return override(config, changes) if changes else config


def _value(config: Config, key: str) -> Any:
    section, name = key.split(".")
    return getattr(getattr(config, section), name)
