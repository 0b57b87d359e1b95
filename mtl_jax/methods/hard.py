"""`hard`, `hard-c`, and their baseline `single-stack`."""

from typing import TYPE_CHECKING, Any

from mtl_jax.methods.base import Method, OneModelPerTask

if TYPE_CHECKING:
    from mtl_jax.config import Config
    from mtl_jax.models import MultiTaskModel


class Hard(Method):
    """Builds a `HardSharing` model."""

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models import HardSharing

        return HardSharing(**fields)


class HardWithLabelEmbedding(Method):
    """`hard-c`: builds an `EmbeddedLabels` model, which is mechanism C on one shared encoder."""

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models.label_embedding import EmbeddedLabels

        return EmbeddedLabels(**fields, label_offsets=config.label_embedding.form != "printed")

    @property
    def reads_all_tasks(self) -> bool:
        return True

    @property
    def joins_labels(self) -> bool:
        return True


class SingleStack(OneModelPerTask, Hard):
    """Trains that model on each task alone."""

    is_baseline = True
