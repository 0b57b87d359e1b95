"""Li et al.'s framework: letters from ABCDE, `shared-private`, and the baselines `single` and `slh`."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

from mtl_jax.errors import UserError
from mtl_jax.methods.base import Method, OneModelPerTask
from mtl_jax.methods.hard import HardWithLabelEmbedding, SingleStack

if TYPE_CHECKING:
    from mtl_jax.config import Config
    from mtl_jax.data.corpus import Corpus
    from mtl_jax.models import MultiTaskModel

_REGULARISERS = {"D": "orthogonality", "E": "adversarial"}
# A's tasks, each with its shared layer and its deciding metric.
_HIERARCHY = {"pos": (1, "word_accuracy"), "chunk": (2, "word_accuracy"), "parse": (3, "uas")}


class Towers(Method):
    """Builds a `SharedPrivate` model with the mechanisms in `letters`."""

    baseline = "single"
    uses_encoder = False
    takes_pretrained = False
    letters = ""
    shared_layers: ClassVar[int] = 0  # The least number, whatever the mechanisms need.

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models import SharedPrivate

        return SharedPrivate(**fields, **self.model_fields(config))

    def model_fields(self, config: "Config") -> dict[str, Any]:
        """Returns the fields that `SharedPrivate` adds to those of every model."""
        from mtl_jax.models.shared_private import layers_needed

        asked = None if self.is_baseline else config.model.shared_layers
        return {
            "mechanisms": self.letters,
            "shared_layers": max(self.shared_layers if asked is None else asked, layers_needed(self.letters)),
            "hidden_size": config.model.hidden_size,
            "label_offsets": config.label_embedding.form != "printed",
            "dtype": config.model.dtype,
        }

    @property
    def regularisers(self) -> tuple[str, ...]:
        return tuple(_REGULARISERS[letter] for letter in self.letters if letter in _REGULARISERS)

    @property
    def reads_all_tasks(self) -> bool:
        return "B" in self.letters or "C" in self.letters

    @property
    def has_hierarchy(self) -> bool:
        return "A" in self.letters

    def corpus(self, config: "Config", main: "Corpus") -> "Corpus":
        nothing_to_supervise = config.init_from and config.model.freeze == "shared"
        return _with_hierarchy(config, main) if self.has_hierarchy and not nothing_to_supervise else main

    @property
    def joins_labels(self) -> bool:
        return "C" in self.letters


@dataclasses.dataclass(frozen=True)
class Mechanisms(Towers):
    """The method that letters name, such as `ABC`."""

    letters: str = ""

    def on_pretrained(self) -> Method:
        return HardWithLabelEmbedding() if self.letters == "C" else self


class NoMechanism(Towers):
    """`shared-private`: three shared layers under the towers, and no mechanism."""

    shared_layers = 3


class Single(OneModelPerTask, Towers):
    """`single`: each task's tower, trained alone."""

    is_baseline = True

    def on_pretrained(self) -> Method:
        return SingleStack()


class SingleWithHierarchy(OneModelPerTask, Towers):
    """`slh`: each task's tower, trained with nothing but mechanism A's auxiliary tasks."""

    letters = "A"


def _with_hierarchy(config: "Config", main: "Corpus") -> "Corpus":
    """Adds mechanism A's tasks: POS tags, chunks and dependencies, on shared layers 1, 2 and 3."""
    from mtl_jax.data.describe import describe_task
    from mtl_jax.data.loading import load_auxiliary

    tasks, auxiliary = dict(main.tasks), load_auxiliary(config, main.data)
    for name, data in auxiliary.items():
        if name in tasks:
            raise UserError(f"Method {config.method} has an auxiliary task named {name}. Rename yours.")
        source = config.auxiliary.chunks if name == "chunk" else config.auxiliary.treebank
        level, metric = _HIERARCHY[name]
        changes = {"weight": config.auxiliary.weight * source.weight, "metric": metric}
        tasks[name] = dataclasses.replace(
            describe_task(name, data, source.model_copy(update=changes), config), level=level
        )
    return dataclasses.replace(main, tasks=tasks, data=main.data | auxiliary)
