"""`hard`, and its baseline `single-stack`."""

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


class SingleStack(OneModelPerTask, Hard):
    """Trains that model on each task alone."""

    is_baseline = True
