"""The config and the results of an earlier release."""

from collections.abc import Mapping
from typing import Any

from mtl_jax.config import Config
from mtl_jax.config.overrides import validate

# How runs behaved before each of these keys existed.
_BEFORE: dict[str, dict[str, Any]] = {
    "data": {"long_texts": "cut", "overlap": "keep", "split_version": 1},
    "label_embedding": {"form": "printed"},
    "adversarial": {"memory": 0, "ramp": False},
    "model": dict.fromkeys(["word_shapes", "valid_tags", "pretrained_heads", "consistent_labels"], False)
    | {"attention_dropout": None},
    "train": dict.fromkeys(["joint_rows", "packing", "recipe", "scale_losses", "learn_label_names"], False),
}
_REMOVED = {"htan": ("form",)}
_CODES = {
    "the model gives a constant answer": "constant_answer",
    "the model does not beat the majority": "no_better_than_majority",
    "there are too few rows": "few_rows",
    "it was trained for only": "few_steps",
    "dev's words are unknown": "unknown_script",
    "are unknown to the vocabulary": "unknown_words",
}


def stored_config(tree: Mapping[str, Any]) -> Config:
    """Returns the config that a folder of any release has stored as JSON."""
    tree = dict(tree)
    for section, values in _BEFORE.items():
        stored = tree.get(section, {})
        tree[section] = stored | {key: value for key, value in values.items() if stored.get(key) is None}
    tree["tasks"] = {name: {"head": "softmax"} | entry for name, entry in tree.get("tasks", {}).items()}
    for section, keys in _REMOVED.items():
        tree[section] = {key: value for key, value in tree.get(section, {}).items() if key not in keys}
    return validate(tree)


def stored_results(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the contents of a `results.json`, with what earlier releases said only in words."""
    if auto := tree.get("auto"):
        trials = [
            {"retry": row["note"].startswith(("failed", "not available"))} | row for row in auto["trials"]
        ]
        tree = {**tree, "auto": auto | {"trials": trials}}
    if "diagnostics" in tree or "warnings" not in tree:
        return dict(tree)
    diagnostics = []
    for warning in tree["warnings"]:
        task = max((name for name in tree["dev"] if warning.startswith(f"{name}: ")), key=len, default="")
        message = warning.removeprefix(f"{task}: ")
        code = next((code for words, code in _CODES.items() if words in message), "other")
        diagnostics.append({"task": task, "code": code, "message": message})
    return {**tree, "diagnostics": diagnostics}
