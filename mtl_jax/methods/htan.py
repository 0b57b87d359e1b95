"""`taan` and the `htan` methods."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from mtl_jax.methods.base import Method

if TYPE_CHECKING:
    import numpy as np

    from mtl_jax.config import Config
    from mtl_jax.models import MultiTaskModel


class Htan(Method):
    """Builds an `HTAN` model. The subclasses add a regulariser on the distances between its tasks."""

    learns_relations = True
    time_variant: ClassVar[bool] = True

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models import HTAN

        fields |= {"basis": config.htan.basis, "generator_size": config.htan.generator_size}
        return HTAN(**fields, time_variant=self.time_variant)

    def rate_scales(self, config: "Config", model: "MultiTaskModel") -> dict[str, float]:
        scale = (config.htan.learning_rate or 1.0) / (config.train.learning_rate or 1.0)
        return dict.fromkeys(model.training_only, scale)

    def relations(
        self, model: "MultiTaskModel", params: Any, state: Mapping[str, Any]
    ) -> dict[str, "np.ndarray"]:
        """Returns the tables with the learned metric, or with the Gaussian one if none is learned."""
        import jax
        import numpy as np

        from mtl_jax.layers.metric import gaussian_metric
        from mtl_jax.models.base import TABLES

        tables = model.for_inference({"params": params})[TABLES]
        metric = state.get("regularisers-spd-distance-metric")
        metric = jax.jit(gaussian_metric)(tables["beta"]) if metric is None else metric
        return {name: np.asarray(array) for name, array in {"metric": metric, **tables}.items()}


class HtanGauss(Htan):
    """`htan-gauss`: HTAN with the distances under the Gaussian metric."""

    regularisers = ("gaussian-distance",)


class HtanSpd(Htan):
    """`htan-spd`: HTAN with the distances under the metric that an SPDNet learns."""

    regularisers = ("spd-distance",)


class Taan(HtanGauss):
    """`taan`: as `htan-gauss`, but with one activation for all positions."""

    time_variant = False
