"""`frozen`, `tfidf` and `tfidf-pooled`: linear models on fixed features. `linear/` fits them."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from mtl_jax.methods.base import Method

if TYPE_CHECKING:
    from mtl_jax.config import Config
    from mtl_jax.models import MultiTaskModel


class Tfidf(Method):
    linear = independent = True
    uses_encoder = takes_pretrained = False
    pools: ClassVar[bool] = False  # Whether tasks with the same labels are fitted as one.

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models.tfidf import TfidfModel

        return TfidfModel(**fields)


class TfidfPooled(Tfidf):
    pools = True


@dataclasses.dataclass(frozen=True)
class Frozen(Method):
    # By default the encoder's own.
    pooling: Literal["mean", "cls", "max"] | None = None
    prompt: str | None = None

    linear = keeps_encoder = True
    joins_pairs = False

    def model(self, config: "Config", **fields: Any) -> "MultiTaskModel":
        from mtl_jax.models.frozen import FrozenEncoder

        return FrozenEncoder(**fields)
