"""A Transformers model's config.json and tensors, checked as they are read."""

import dataclasses
import re
from typing import Any

import numpy as np

from mtl_jax.data import hub
from mtl_jax.errors import UserError

SUPPORTED = (
    "Choose a BERT, MiniLM, DistilBERT, RoBERTa, XLM-R, CamemBERT, ELECTRA, DeBERTa-v2 or v3, Llama, Qwen3, "
    "MPNet or ModernBERT model."
)


class Settings:
    """A model's config.json."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.values = hub.load_model_config(source)

    def require(self, **fixed: Any) -> None:
        """Refuses another value of a setting for which we compute only one."""
        for name, value in fixed.items():
            if self.values.get(name, value) != value:
                raise self.unsupported(name, self.values[name], value)

    def unsupported(self, name: str, stated: Any, wanted: Any) -> UserError:
        return UserError(
            f"{self.source} sets {name} to {stated!r}, and only {wanted!r} is supported. {SUPPORTED}"
        )

    def size(self, name: str, default: int | None = None, least: int = 1) -> int:
        """Returns a setting that must be a whole number from `least` up."""
        value = self.values.get(name, default)
        if not isinstance(value, int) or value < least:
            raise UserError(
                f"The config.json of {self.source} needs a whole number for {name}, not {value!r}."
            )
        return value

    def heads(self, name: str, width: int) -> int:
        """Returns the number of attention heads, which must divide `width`."""
        if width % (heads := self.size(name)):
            raise UserError(
                f"The config.json of {self.source} has {heads} heads, which do not divide its width."
            )
        return heads


class Checkpoint:
    """Hands out each of an encoder's tensors once, checked against the shape that its config implies."""

    def __init__(self, source: str, roots: str) -> None:
        """`roots` is a pattern for how the names of the encoder's tensors begin."""
        self.source = source
        self.tensors = {}
        # A model with a head keeps its encoder under a prefix, such as `bert.`.
        pattern = re.compile(rf"(?:^|\.)((?:{roots})\..*)")
        for name, tensor in hub.load_tensors(source, lambda name: bool(pattern.search(name))).items():
            bare = pattern.findall(name)[0]
            self.tensors[bare.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor

    def tensor(self, name: str, *shape: int) -> np.ndarray:
        tensor = self.tensors.pop(name, None)
        if tensor is None or tensor.shape != shape:
            fault = "is missing" if tensor is None else f"has the shape {tensor.shape}, not {shape}"
            raise UserError(
                f"The weights of {self.source} do not fit its config.json: {name} {fault}. "
                "Take both files from the same model."
            )
        return tensor

    def norm(self, name: str, width: int, bias: bool = True) -> dict[str, np.ndarray]:
        """Returns a LayerNorm's parameters, under Flax's names."""
        params = {"scale": self.tensor(f"{name}.weight", width)}
        if bias:
            params["bias"] = self.tensor(f"{name}.bias", width)
        return params

    def dense(
        self, names: list[str], inputs: int, outputs: int | list[int], bias: bool = True
    ) -> dict[str, Any]:
        """Joins linear layers that read the same input into one, with a kernel [inputs, their outputs]."""
        sizes = dict(zip(names, [outputs] * len(names) if isinstance(outputs, int) else outputs, strict=True))
        weights = np.concatenate([self.tensor(f"{name}.weight", sizes[name], inputs) for name in names])
        params = {"kernel": np.ascontiguousarray(weights.T)}
        if bias:
            params["bias"] = np.concatenate([self.tensor(f"{name}.bias", sizes[name]) for name in names])
        return params


@dataclasses.dataclass(frozen=True)
class Origin:
    """The tensors of a Transformers model that one of our arrays is made of."""

    names: tuple[str, ...]
    transposed: bool = False
    sizes: tuple[int, ...] = ()  # Of each tensor's first axis, if they differ.

    def tensors(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """Returns our array as those tensors."""
        parts = np.split(
            array.T if self.transposed else array,
            np.cumsum(self.sizes[:-1]) if self.sizes else len(self.names),
        )
        return dict(zip(self.names, map(np.ascontiguousarray, parts), strict=True))


class Origins(Checkpoint):
    """Stands in for a checkpoint, so that a family's reader gives each array's `Origin` in its place."""

    def __init__(self) -> None:
        pass

    def tensor(self, name: str, *shape: int) -> Any:
        return Origin((name,))

    def dense(
        self, names: list[str], inputs: int, outputs: int | list[int], bias: bool = True
    ) -> dict[str, Any]:
        sizes = () if isinstance(outputs, int) else tuple(outputs)
        params = {"kernel": Origin(tuple(f"{name}.weight" for name in names), True, sizes)}
        return (
            params | {"bias": Origin(tuple(f"{name}.bias" for name in names), False, sizes)}
            if bias
            else params
        )
