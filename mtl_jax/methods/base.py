"""The interface of a method. A config is checked without JAX, so methods import it only to build."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from mtl_jax.errors import UserError

if TYPE_CHECKING:
    import numpy as np

    from mtl_jax.config import Config
    from mtl_jax.data.examples import TaskData
    from mtl_jax.losses import Regulariser
    from mtl_jax.models import MultiTaskModel
    from mtl_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Method:
    """Builds a model and its regularisers from a config.

    A subclass implements `model`, and its dataclass fields are its config keys. `register_method` gives it a
    name for the config's `method`.
    """

    independent: ClassVar[bool] = False  # One model per task.
    baseline: ClassVar[str] = "single-stack"  # What a study compares it with.
    is_baseline: ClassVar[bool] = False
    uses_encoder: ClassVar[bool] = True  # Its model takes one.
    takes_pretrained: ClassVar[bool] = True
    adaptive: ClassVar[bool] = False  # Whether it has `relations`.
    linear: ClassVar[bool] = False  # Whether a solver fits it to fixed features, in place of the loop.
    extends: ClassVar[str | None] = None  # A method whose runs it can start from, with their answers intact.
    keeps_encoder: ClassVar[bool] = False  # Whether it needs a pretrained encoder, and never changes it.

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        """Returns the model. `fields` are those of `MultiTaskModel`, with `encoder` if `uses_encoder`."""
        raise NotImplementedError

    @property
    def joins_pairs(self) -> bool:
        """Whether its model reads a pair as one sequence."""
        return self.uses_encoder

    @property
    def reads_all_tasks(self) -> bool:
        """Whether a further task changes the function of the others, even if no parameter moves."""
        return False

    @property
    def regularisers(self) -> tuple[str, ...]:
        """The registered names of the method's regularisers, to which the config's are added."""
        return ()

    def build_regularisers(self, config: "Config", model: "MultiTaskModel") -> dict[str, "Regulariser"]:
        """Returns the method's regularisers and the config's, by name."""
        from mtl_jax.losses import REGULARISERS

        names = dict.fromkeys([*self.regularisers, *config.regularisers])
        return {name: REGULARISERS.create(name, config.options, config=config) for name in names}

    def rate_scales(self, config: "Config", model: "MultiTaskModel") -> dict[str, float]:
        """Returns factors on the learning rate, by the name of a shared or per-task parameter."""
        return {}

    def on_pretrained(self) -> "Method":
        """Returns the method that this one's name stands for when `model.pretrained` is set."""
        return self

    @property
    def has_hierarchy(self) -> bool:
        """Whether it trains on the config's `auxiliary` data."""
        return False

    def auxiliary_data(
        self, config: "Config", main: dict[str, "TaskData"]
    ) -> dict[str, tuple["Task", "TaskData"]]:
        """Returns further tasks to train, each with the `level` of the shared layer that it supervises."""
        return {}

    # For reports.

    @property
    def joins_labels(self) -> bool:
        """Whether it has `label_vectors`."""
        return False

    def label_vectors(self, model: "MultiTaskModel", params: Any) -> tuple[list[str], "np.ndarray"]:
        """Returns the labels' names, and their embeddings [labels, width]."""
        raise NotImplementedError

    def relations(self, tables: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, "np.ndarray"]:
        """Returns `alpha`, `beta` and `metric`, from the model's tables and a checkpoint's flat state."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Unknown(Method):
    """Stands in for a method whose module has not been imported."""

    reason: str

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        raise UserError(f"method: {self.reason}")

    @property
    def has_hierarchy(self) -> bool:
        return True  # It may have, so nothing is refused for the lack of one.
