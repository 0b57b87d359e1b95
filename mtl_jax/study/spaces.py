"""The values that `--tune` lets each config key take, and how Optuna proposes among them."""

import dataclasses
import itertools
import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import flatten, type_of
from mtl_jax.config.study import bounds_of

Values = dict[str, Any]  # By config key.

_ROUND = 4  # Trials that are proposed together. It is fixed, so that no executor changes the proposals.
_USUAL_TRIALS = 8
_WIDE = 10  # A range whose ends differ by this factor is searched on a logarithmic scale.
_NEAR = 0.1  # Of a range: the part at each end that counts as its edge.
_DRAWS = 200  # For a proposal that is new.


@dataclasses.dataclass(frozen=True)
class Choices:
    """A list of values."""

    values: tuple[Any, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def samples(self) -> Sequence[Any]:
        """The values that must be valid for all to be."""
        return self.values

    def distribution(self) -> Any:
        from optuna.distributions import CategoricalDistribution

        return CategoricalDistribution(range(len(self.values)))  # Optuna takes no tuples as choices.

    def encode(self, value: Any) -> Any:
        return self.values.index(value)

    def decode(self, parameter: Any) -> Any:
        return self.values[parameter]

    def holds(self, value: Any) -> bool:
        return value in self.values

    def edge(self, value: Any) -> str | None:
        """Returns `lowest` or `highest` if a number is that one of the list."""
        if not all(type(each) in (int, float) for each in self.values) or value == 0:
            return None
        return {min(self.values): "lowest", max(self.values): "highest"}.get(value)


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`."""

    low: Any
    high: Any
    whole: bool

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.whole else math.inf

    @property
    def samples(self) -> Sequence[Any]:
        return self.low, self.high

    @property
    def values(self) -> Sequence[int]:
        return range(self.low, self.high + 1)

    @property
    def logarithmic(self) -> bool:
        return self.low > 0 and self.high / self.low >= _WIDE - 1e-9

    def distribution(self) -> Any:
        from optuna.distributions import FloatDistribution, IntDistribution

        return (IntDistribution if self.whole else FloatDistribution)(
            self.low, self.high, log=self.logarithmic
        )

    def encode(self, value: Any) -> Any:
        return value

    def decode(self, parameter: Any) -> Any:
        return parameter if self.whole else min(max(float(f"{parameter:.3g}"), self.low), self.high)

    def holds(self, value: Any) -> bool:
        return type(value) in (int, float) and self.low <= value <= self.high

    def edge(self, value: Any) -> str | None:
        """Returns `lowest` or `highest` if the value lies near that end."""
        low, at, high = map(math.log if self.logarithmic else float, (self.low, value, self.high))
        share = (at - low) / (high - low)
        return "lowest" if share <= _NEAR and self.low != 0 else "highest" if share >= 1 - _NEAR else None


@dataclasses.dataclass(frozen=True)
class Space:
    """The keys that one method tunes, and the number of trials that it gets."""

    keys: Mapping[str, Choices | Range]
    trials: int

    @classmethod
    def of(cls, config: Config, tune: Mapping[str, Any], trials: int | None) -> "Space":
        """Returns the space of `study.tune`'s entries, whose values are read as `config` reads them."""
        keys = {key: _dimension(config, key, written) for key, written in tune.items()}
        size = math.prod(dimension.size for dimension in keys.values())
        lists = all(isinstance(dimension, Choices) for dimension in keys.values())
        return cls(keys, int(min(size, trials or (size if lists else _USUAL_TRIALS))))

    def propose(self, tried: Sequence[tuple[Values, float | None]], start: Config, seed: int) -> list[Values]:
        """Returns the next settings to try, from those `tried` with their dev scores. None means a failure.

        The first are those of `start`, where they lie in the space.
        """
        if self.trials == math.prod(dimension.size for dimension in self.keys.values()):
            every = itertools.product(*(dimension.values for dimension in self.keys.values()))
            return [dict(zip(self.keys, values, strict=True)) for values in every][len(tried) :]
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_ROUND, seed=seed + len(tried), constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        distributions = {key: dimension.distribution() for key, dimension in self.keys.items()}
        worst = min((score for _, score in tried if score is not None), default=0.0)
        for values, score in tried:
            parameters = {key: self.keys[key].encode(value) for key, value in values.items()}
            value = worst if score is None else score
            study.add_trial(
                optuna.trial.create_trial(params=parameters, distributions=distributions, value=value)
            )
        if not tried:
            usual = {key: value_of(start, key) for key in self.keys}
            study.enqueue_trial(
                {key: each.encode(usual[key]) for key, each in self.keys.items() if each.holds(usual[key])}
            )
        known, new = [values for values, _ in tried], list[Values]()
        for _ in range(_DRAWS):
            if len(new) == min(_ROUND, self.trials - len(tried)):
                break
            drawn = study.ask(distributions).params
            if (values := {key: self.keys[key].decode(drawn[key]) for key in self.keys}) in known + new:
                study.sampler = optuna.samplers.RandomSampler(seed + len(study.trials))
            else:
                new.append(values)
        return new

    def edges(self, values: Values) -> dict[str, str]:
        """Returns `lowest` or `highest` for each key whose value lies at an edge."""
        return {key: edge for key, value in values.items() if (edge := self.keys[key].edge(value))}


def value_of(config: Config, key: str) -> Any:
    """Returns a key's value as JSON holds it. The key may lead into a dict, as `options.lora.rank` does."""
    values = flatten(config)
    if key not in values:
        parent = next(name for name in values if key.startswith(f"{name}."))
        return (values[parent] or {}).get(key.removeprefix(f"{parent}."))
    return list(values[key]) if isinstance(values[key], tuple) else values[key]


def _dimension(config: Config, key: str, written: Any) -> Choices | Range:
    if not (isinstance(written, str) and (bounds := bounds_of(written))):
        values = [value_of(override(config, {key: value}), key) for value in written]
        return Choices(tuple(value for at, value in enumerate(values) if value not in values[:at]))
    annotation = type_of(config, key)
    if annotation is Any:  # A method's own key, whose type only its present value shows.
        annotation = type(value_of(config, key))
    if int in (annotation, *typing.get_args(annotation)):
        return Range(math.ceil(bounds[0]), math.floor(bounds[1]), whole=True)
    return Range(*bounds, whole=False)
