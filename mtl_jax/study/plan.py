"""From methods, variants and a grid to the configs that a study trains, each with its unshared baseline."""

import dataclasses
import itertools
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.loading import import_modules
from mtl_jax.encoders import ENCODERS
from mtl_jax.errors import UserError, suggest
from mtl_jax.experiment.checks import check_config, with_defaults
from mtl_jax.kinds import KINDS
from mtl_jax.methods import DEFAULT, METHODS, baseline_of, canonical_name, stand_in

Changes = dict[str, Any]  # By dotted key.

# Keys that mean nothing to a task that is trained alone. A weight of 0 would even leave it untrained.
_ABOUT_SHARING = re.compile(
    r"method|regularisers|(auxiliary|label_embedding|orthogonality|adversarial|htan)\..+|tasks\..+\.weight"
    r"|train\.(algorithm|schedule|temperature|balancer|balancer_options(\..+)?|source_tasks|fine_tune_.+)"
)
# Keys that would give methods different examples or different scores, so that they could not be paired.
_THE_SAME_FOR_ALL = re.compile(
    r"seed|variants.*|data\.(split_seed|dev_fraction|test_fraction)"
    r"|tasks\.(?!.+\.(weight|head|class_weights(\..+)?)$).*"
)
_NO_BALANCER: Changes = {"train.balancer": "fixed", "train.balancer_options": {}}
_ONE_STAGE: Changes = {
    "train.source_tasks": (),
    "train.fine_tune_epochs": 0,
    "train.fine_tune_tasks": (),
    "train.fine_tune_learning_rate": None,
}
_LONGEST_FOLDER = 100
# A variant may have had one of these names before the method did, and then it keeps it.
_LATER_METHODS = ("cross-stitch", "mmoe", "lora", "frozen")


@dataclasses.dataclass(frozen=True)
class Arm:
    """One row of a study's table: a method or a variant, at one point of the grid."""

    name: str
    config: Config  # Has been through `with_defaults`.
    baseline: str  # An arm's name. A baseline names itself.
    seeds: tuple[int, ...]

    def folder(self, seed: int) -> str:
        plain = re.sub(r"^\W|[^\w,.=+-]", "_", self.name, flags=re.ASCII)[:_LONGEST_FOLDER]
        if plain != self.name:
            plain += f"-{zlib.crc32(self.name.encode()):08x}"
        return f"{plain}-seed{seed}"


def plan_arms(
    config: Config,
    methods: Sequence[str] | None,
    seeds: int,
    grid: Mapping[str, Sequence[Any]],
    recipe: Callable[[Config], Config] = lambda config: config,
) -> dict[str, Arm]:
    """Each baseline comes before the first arm that it serves. `recipe` fills in what depends on the data."""
    if config.init_from:
        raise UserError("A study's baselines start from nothing, so it takes no init_from. Leave that out.")
    if seeds < 1:
        raise UserError(f"--seeds takes how many seeds to train, 1 or more, not {seeds}.")
    import_modules(config.modules)
    if methods is None:
        methods = [DEFAULT if config.sharing.is_baseline or config.sharing.linear else config.method]
    elif networks := [name for name in methods if not _is_linear(config, name)]:
        methods = networks  # The others are fitted anyway.
    if not methods:
        raise UserError("--methods is empty. Name one or more, such as hard,ABC.")
    numbers = tuple(range(config.seed, config.seed + seeds))
    arms: dict[str, Arm] = {}
    for asked, point in itertools.product(methods, _points(grid)):
        name, changes = _look_up(config, asked)
        _refuse_unpaired(f"Variant {name}", changes)
        try:
            own = _configure(config, changes | point, recipe)
            if own.sharing.linear:
                raise UserError("linear methods are among every study's baselines. Name only networks.")
            method = baseline_of(own)
            kept = {key: value for key, value in (changes | point).items() if not _is_about_sharing(key)}
            if own.model.pretrained and not config.model.pretrained and "model.pretrained" not in kept:
                kept["model.pretrained"] = own.model.pretrained  # The method's default.
            alone = _configure(config, kept | {"method": method}, recipe)
        except UserError as error:
            raise UserError(f"{_with_point(name, point)}: {error}") from None
        name, baseline = _with_point(name, point), _with_point(method, kept)
        if own.sharing.is_baseline and asked in config.variants:
            name = baseline = _with_point(asked, {key: point[key] for key in point if key in kept})
        arms.setdefault(baseline, Arm(baseline, alone, baseline, numbers))
        if not own.sharing.is_baseline:
            arms.setdefault(name, Arm(name, own, baseline, numbers))
    return arms


def common_config(config: Config) -> Config:
    """What must stay the same for a study to go on. Methods, variants and seeds may be added."""
    return with_defaults(override(config, {"method": stand_in(config), "seed": 0, "variants": {}}))


def _is_linear(config: Config, name: str) -> bool:
    method, changes = _look_up(config, name)
    return changes == {"method": method} and method in METHODS and METHODS.create(method, {}).linear


def _is_about_sharing(key: str) -> bool:
    if key.startswith("options."):
        return key.split(".")[1] not in (*ENCODERS, *KINDS)
    return bool(_ABOUT_SHARING.fullmatch(key))


def _look_up(config: Config, name: str) -> tuple[str, Changes]:
    try:
        method = canonical_name(name)
    except ValueError:
        method = None
    if name in config.variants:
        if name == method and name not in _LATER_METHODS:
            raise UserError(f"The variant {name} has the name of a method. Rename it.")
        return name, dict(config.variants[name])
    if method is None:
        hint = suggest(name, [*METHODS, *config.variants])
        raise UserError(
            f"{name!r} is neither a method nor one of the config's variants. {hint} "
            f"Letters from ABCDE, each once, also serve."
        )
    return method, {"method": method}


def _points(grid: Mapping[str, Sequence[Any]]) -> list[Changes]:
    _refuse_unpaired("--grid", grid)
    for key, values in grid.items():
        if key == "method":
            raise UserError("--grid cannot change the method. List methods in --methods.")
        if isinstance(values, str) or not values:
            raise UserError(f"--grid {key} needs a list of one value or more.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _refuse_unpaired(what: str, changes: Mapping[str, Any]) -> None:
    for key in filter(_THE_SAME_FOR_ALL.fullmatch, changes):
        raise UserError(
            f"{what} changes {key}, which all methods of a study must have in common. "
            f"Give it with --set, and use another --workdir for each value."
        )


def _configure(config: Config, changes: Changes, recipe: Callable[[Config], Config]) -> Config:
    """An independent method sheds the settings that it would refuse, or that would weaken it."""
    method = override(Config(modules=config.modules), {"method": changes.get("method", config.method)})
    if method.sharing.is_baseline:
        changes = {key: value for key, value in changes.items() if not _is_about_sharing(key)}
        changes |= {
            "method": method.method,
            "regularisers": (),
            "train.algorithm": "joint",
            "train.schedule": "auto",
        }
        changes |= {f"tasks.{name}.weight": 1.0 for name in config.tasks}
    if method.sharing.independent:
        changes = changes | _NO_BALANCER | _ONE_STAGE
    config = override(config, changes | {"variants": {}})
    check_config(config)
    return with_defaults(recipe(config))


def _with_point(name: str, point: Changes) -> str:
    return ",".join([name, *(f"{key}={value}" for key, value in point.items())])
