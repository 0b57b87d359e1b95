"""`lora` (Hu et al. 2021): one frozen encoder, and a low-rank change of its attention for each task."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import NonNegativeInt, PositiveInt

from mtl_jax.config import Config, override
from mtl_jax.data.batches import Batch
from mtl_jax.data.languages import ENGLISH
from mtl_jax.errors import UserError
from mtl_jax.methods.base import Method
from mtl_jax.models import HardSharing
from mtl_jax.models.base import Activations
from mtl_jax.tasks import Task

_SCALE = 2.0  # The paper's α / r.


class WithLora(HardSharing):
    """A pretrained encoder with a low-rank adapter for each task.

    Layer n's queries, keys and values are x W[n] + 2 x A[n] B[n]. B starts at 0.
    """

    rank: int = 8
    shared_rank: int = 0  # Of a further adapter, which all tasks train.

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        adapters = [self.own_param(task, "adapter", self._adapter, self.rank)]
        if self.shared_rank:
            adapters.append(self.param("shared_adapter", self._adapter, self.shared_rank))
        down = jnp.concatenate([adapter["down"] for adapter in adapters], axis=2)  # A: [layers, W, rank]
        up = jnp.concatenate([adapter["up"] for adapter in adapters], axis=1)  # B: [layers, rank, 3W]

        def adapt(call: Callable[..., Any], arguments: tuple, named: dict[str, Any], context: Any) -> Any:
            result = call(*arguments, **named)
            if (context.module.name, context.method_name) != ("query_key_value", "__call__"):
                return result
            layer = int(context.module.path[-2].removeprefix("layer_"))
            return result + _SCALE * (arguments[0] @ down[layer]) @ up[layer]

        with nn.intercept_methods(adapt):
            return self.run_encoder(vectors, segments, batch, train, lambda hidden, _: hidden)

    @nn.nowrap
    def _adapter(self, key: jax.Array, rank: int) -> dict[str, jax.Array]:
        down = jax.random.normal(key, (self.encoder.depth, self.width, rank)) * self.width**-0.5
        encoder: Any = self.encoder
        return {"down": down, "up": jnp.zeros((encoder.depth, rank, encoder.projection_size))}


@dataclasses.dataclass(frozen=True)
class Lora(Method):
    """Builds a `WithLora` model, on MiniLM unless the config names another encoder."""

    rank: PositiveInt = 8
    shared_rank: NonNegativeInt = 0

    def model(self, config: Config, **fields: Any) -> WithLora:
        return WithLora(**fields, rank=self.rank, shared_rank=self.shared_rank)

    def freezes_encoder(self, config: Config) -> bool:
        return True

    def check(self, config: Config) -> None:
        super().check(override(config, _encoder(config)))

    def defaults(self, config: Config) -> dict[str, Any]:
        return _encoder(config) | super().defaults(override(config, _encoder(config)))

    def fixed_by_warm_start(self, config: Config, earlier: Config, earlier_method: Method) -> list[str]:
        keys = super().fixed_by_warm_start(config, earlier, earlier_method)
        if not earlier.model.pretrained:
            raise UserError(f"method lora needs a pretrained encoder, and {config.init_from} has none.")
        # New adapters change nothing, so the tasks of a `hard` run keep their answers.
        return [key for key in keys if key != "method" or earlier.method != "hard"]


def _encoder(config: Config) -> dict[str, str]:
    return {"model.pretrained": config.model.pretrained or ENGLISH}
