"""Li et al.'s framework: letters from ABCDE, `shared-private`, and the baselines `single` and `slh`."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

from mtl_jax.methods.base import Method
from mtl_jax.methods.hard import SingleStack

if TYPE_CHECKING:
    import numpy as np

    from mtl_jax.config import Config
    from mtl_jax.data.examples import TaskData
    from mtl_jax.models import MultiTaskModel
    from mtl_jax.tasks import Task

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

        return {
            "mechanisms": self.letters,
            "shared_layers": max(self.shared_layers, layers_needed(self.letters)),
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

    def auxiliary_data(
        self, config: "Config", main: dict[str, "TaskData"]
    ) -> dict[str, tuple["Task", "TaskData"]]:
        return _hierarchy(config, main) if self.has_hierarchy else {}

    @property
    def joins_labels(self) -> bool:
        return "C" in self.letters

    def label_vectors(self, model: Any, params: Any) -> tuple[list[str], "np.ndarray"]:
        pairs = zip(model.main_tasks, model.anchors, strict=True)
        names = [f"{task.name}: {label}" for task, labels in pairs for label in labels]
        return names, params["label_embedding"]["kernel"].T


@dataclasses.dataclass(frozen=True)
class Mechanisms(Towers):
    """The method that letters name, such as `ABC`."""

    letters: str = ""


class NoMechanism(Towers):
    """`shared-private`: three shared layers under the towers, and no mechanism."""

    shared_layers = 3


class Single(Towers):
    """`single`: each task's tower, trained alone."""

    independent = is_baseline = True

    def on_pretrained(self) -> Method:
        return SingleStack()


class SingleWithHierarchy(Towers):
    """`slh`: each task's tower, trained with nothing but mechanism A's auxiliary tasks."""

    independent = True
    letters = "A"


def _hierarchy(config: "Config", main: dict[str, "TaskData"]) -> dict[str, tuple["Task", "TaskData"]]:
    """Loads mechanism A's tasks: POS tags, chunks and dependencies, on shared layers 1, 2 and 3."""
    from mtl_jax.data.describe import describe_task
    from mtl_jax.data.loading import load_auxiliary

    tasks = {}
    for name, data in load_auxiliary(config, main).items():
        source = config.auxiliary.chunks if name == "chunk" else config.auxiliary.treebank
        level, metric = _HIERARCHY[name]
        changes = {"weight": config.auxiliary.weight * source.weight, "metric": metric}
        task = describe_task(name, data, source.model_copy(update=changes))
        tasks[name] = (dataclasses.replace(task, level=level), data)
    return tasks
