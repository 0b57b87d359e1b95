"""The kinds of task, one file each. `base.Kind` says what a kind owns."""

from typing import TYPE_CHECKING, Any

from mtl_jax.registry import Registry

if TYPE_CHECKING:
    from mtl_jax.kinds.base import Kind
    from mtl_jax.tasks import Task

KINDS: "Registry[Kind]" = Registry(
    "task kind",
    {
        "classification": "mtl_jax.kinds.classification:Classification",
        "multilabel": "mtl_jax.kinds.multilabel:MultiLabel",
        "regression": "mtl_jax.kinds.regression:Regression",
        "tagging": "mtl_jax.kinds.tagging:Tagging",
        "parsing": "mtl_jax.kinds.parsing:Parsing",
        "ordinal": "mtl_jax.kinds.ordinal:Ordinal",
        "span": "mtl_jax.kinds.span:SpanAnswer",
        "ranking": "mtl_jax.kinds.ranking:Ranking",
        "mlm": "mtl_jax.kinds.mlm:MaskedWords",
    },
)
register_kind = KINDS.register
# Taggers that choose a text's tags together, by the `head` in a task's options.
_HEADS: "Registry[Kind]" = Registry(
    "head", {"softmax": "mtl_jax.kinds.sequences:SequenceTagging", "crf": "mtl_jax.kinds.crf:CRFTagging"}
)


def has_other_heads(kind: str) -> bool:
    """Returns whether tasks of this kind may choose a `head`."""
    return kind == "tagging"


def kind_of(task: "Task") -> "Kind":
    """Returns the task's kind, with the task's options."""
    options = dict(task.options)
    if "head" in options:
        return _HEADS[options["head"]](task.labels)
    return KINDS[task.kind](**options)


def __getattr__(name: str) -> Any:
    """Imports `Kind` and `Predictions` on first use, so that `mtl-jax inspect` need not load NumPy."""
    if name not in ("Kind", "Predictions"):
        raise AttributeError(f"module 'mtl_jax.kinds' has no attribute {name!r}")
    from mtl_jax.kinds import base

    return getattr(base, name)
