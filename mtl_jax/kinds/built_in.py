"""Finds a task's kind among the built-in ones, for an export that runs without the package."""

from typing import TYPE_CHECKING

from mtl_jax.kinds.base import Kind
from mtl_jax.kinds.classification import Classification
from mtl_jax.kinds.multilabel import MultiLabel
from mtl_jax.kinds.ordinal import Ordinal
from mtl_jax.kinds.parsing import Parsing
from mtl_jax.kinds.ranking import Ranking
from mtl_jax.kinds.regression import Regression
from mtl_jax.kinds.sequences import SequenceTagging
from mtl_jax.kinds.span import SpanAnswer
from mtl_jax.kinds.tagging import Tagging

if TYPE_CHECKING:
    from mtl_jax.tasks import Task

BUILT_IN = {
    "classification": Classification,
    "multilabel": MultiLabel,
    "regression": Regression,
    "tagging": Tagging,
    "parsing": Parsing,
    "ordinal": Ordinal,
    "span": SpanAnswer,
    "ranking": Ranking,
}


def kind_of(task: "Task") -> Kind:
    """Returns the kind that decodes the task's outputs."""
    options = dict(task.options)
    return SequenceTagging(task.labels) if "head" in options else BUILT_IN[task.kind](**options)
