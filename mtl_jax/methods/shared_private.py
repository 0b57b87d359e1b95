"""Li et al.'s framework: letters from ABCDE, `shared-private`, and the baselines `single` and `slh`."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

from mtl_jax.methods.base import Method
from mtl_jax.methods.hard import SingleStack

if TYPE_CHECKING:
    import numpy as np

    from mtl_jax.config import Config
    from mtl_jax.data.examples import TaskData
    from mtl_jax.losses import Regulariser
    from mtl_jax.models import MultiTaskModel
    from mtl_jax.tasks import Task

_REGULARISERS = {"D": "orthogonality", "E": "adversarial"}
# A's tasks, each with its shared layer and its deciding metric.
_HIERARCHY = {"pos": (1, "word_accuracy"), "chunk": (2, "word_accuracy"), "parse": (3, "uas")}


class Towers(Method):
    baseline = "single"
    uses_encoder = False
    takes_pretrained = False
    letters = ""
    shared_layers: ClassVar[int] = 0  # At least so many.

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models.shared_private import SharedPrivate, layers_needed

        fields |= {
            "mechanisms": "".join(letter for letter in self.letters if letter not in self._users_letters),
            "shared_layers": max(self.shared_layers, layers_needed(self.letters)),
            "hidden_size": config.model.hidden_size,
            "label_offsets": config.label_embedding.form != "printed",
            "dtype": config.model.dtype,
        }
        if not self._users_letters:
            return SharedPrivate(**fields)
        from mtl_jax.models.mechanisms.adapter import WithMechanisms

        return WithMechanisms.build(config, self._users_letters, fields)

    @property
    def regularisers(self) -> tuple[str, ...]:
        return tuple(_REGULARISERS[letter] for letter in self.letters if letter in _REGULARISERS)

    def build_regularisers(self, config: "Config", model: Any) -> dict[str, "Regulariser"]:
        users = {"mechanisms": model.regulariser} if self._users_letters else {}
        return super().build_regularisers(config, model) | users

    def rate_scales(self, config: "Config", model: Any) -> dict[str, float]:
        return model.rate_scales if self._users_letters else {}

    @property
    def reads_all_tasks(self) -> bool:
        return "B" in self.letters or "C" in self.letters

    @property
    def has_hierarchy(self) -> bool:
        return "A" in self.letters

    def auxiliary_data(
        self, config: "Config", main: dict[str, "TaskData"]
    ) -> dict[str, tuple["Task", "TaskData"]]:
        tasks = _hierarchy(config, main) if self.has_hierarchy else {}
        if self._users_letters:
            from mtl_jax.models.mechanisms.base import MECHANISMS

            for letter in self._users_letters:
                tasks |= MECHANISMS[letter].auxiliary_data(config, main)
        return tasks

    @property
    def joins_labels(self) -> bool:
        return "C" in self.letters

    def label_vectors(self, model: Any, params: Any) -> tuple[list[str], "np.ndarray"]:
        pairs = zip(model.main_tasks, model.anchors, strict=True)
        names = [f"{task.name}: {label}" for task, own in pairs for label in own]
        return names, params["label_embedding"]["kernel"].T

    @property
    def _users_letters(self) -> str:
        return "".join(letter for letter in self.letters if letter not in "ABCDE")


@dataclasses.dataclass(frozen=True)
class Mechanisms(Towers):
    letters: str = ""


class NoMechanism(Towers):
    shared_layers = 3


class Single(Towers):
    independent = is_baseline = True

    def on_pretrained(self) -> Method:
        return SingleStack()


class SingleWithHierarchy(Towers):
    independent = True
    letters = "A"


def _hierarchy(config: "Config", main: dict[str, "TaskData"]) -> dict[str, tuple["Task", "TaskData"]]:
    """A: POS tags, chunks and dependencies are supervised on shared layers 1, 2 and 3."""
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
