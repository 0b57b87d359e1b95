"""From methods, variants and a grid to the configs that a study trains, each with its unshared baseline."""

import dataclasses
import itertools
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from mtl_jax.config import Config, StudyConfig, override
from mtl_jax.config.loading import import_modules
from mtl_jax.config.method_names import canonical_name
from mtl_jax.config.overrides import given_keys, type_of
from mtl_jax.encoders import ENCODERS
from mtl_jax.errors import UserError, suggest
from mtl_jax.experiment.checks import check_config, options_in_use
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.kinds import KINDS
from mtl_jax.methods import DEFAULT, METHODS, baseline_of, method_of, stand_in
from mtl_jax.training.optimizers import CUSTOM

Changes = dict[str, Any]  # By dotted key.
ROWS = "data.train_rows"

# Keys that mean nothing to a task that is trained alone. A weight of 0 would even leave it untrained.
_ABOUT_SHARING = re.compile(
    r"method|regularisers|model\.shared_layers|tasks\..+\.(weight|rate)"
    r"|(auxiliary|label_embedding|orthogonality|adversarial|htan)\..+"
    r"|train\.(algorithm|schedule|temperature|balancer|balancer_options(\..+)?|source_tasks|fine_tune_.+)"
)
# Keys that would give methods different examples or different scores, so that they could not be paired.
_THE_SAME_FOR_ALL = re.compile(
    r"seed|variants.*|study.*|data\.(split_.+|.+_fraction|overlap|official_dev|sampled_tasks)"
    r"|tasks\.(?!.+\.(weight|rate|head|class_weights(\..+)?)$).*"
)
_PLAIN_TRAINING: Changes = {"regularisers": (), "train.algorithm": "joint", "train.schedule": "auto"}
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
    config: Config  # In a study's folder it is resolved, but without what tuning chose.
    baseline: str  # An arm's name. A baseline names itself.
    seeds: tuple[int, ...]

    @property
    def rows(self) -> int | None:
        """The training rows of each task at its point of a learning curve, or None for all."""
        return self.config.data.train_rows

    @property
    def curve(self) -> str:
        """Its name without its number of rows, which the arms of one learning curve have in common."""
        return self.name.removesuffix(f",{ROWS}={self.rows}")

    @property
    def stem(self) -> str:
        """Its name in paths. One that does not suit a path gets a checksum."""
        plain = re.sub(r"^\W|[^\w,.=+-]", "_", self.name, flags=re.ASCII)[:_LONGEST_FOLDER]
        return plain if plain == self.name else f"{plain}-{zlib.crc32(self.name.encode()):08x}"

    def folder(self, seed: int) -> str:
        """Returns the name of one seed's run folder."""
        return f"{self.stem}-seed{seed}"


def plan_arms(
    config: Config,
    methods: Sequence[str] | None,
    seeds: int,
    grid: Mapping[str, Sequence[Any]],
) -> dict[str, Arm]:
    """Returns the arms by name, each baseline before the first arm that it serves."""
    if config.init_from:
        raise UserError("A study's baselines start from nothing, so it takes no init_from. Leave that out.")
    import_modules(config.modules)
    if methods is None:
        compared_with = method_of(config).is_baseline or method_of(config).in_every_study
        methods = [DEFAULT if compared_with else config.method]
    else:
        # A linear baseline is fitted anyway, and needs no arm.
        methods = [name for name in methods if not _is_in_every_study(config, name)] or methods
    _refuse_unpaired("--tune", config.study.tune)
    if "method" in config.study.tune:
        raise UserError("--tune cannot change the method. List methods in --methods.")
    numbers = tuple(range(config.seed, config.seed + seeds))
    arms: dict[str, Arm] = {}
    points = [point | size for size in _sizes(config) for point in _points(grid)]
    for asked, point in itertools.product(methods, points):
        name, changes = _look_up(config, asked)
        _refuse_unpaired(f"Variant {name}", changes)
        if fixed := [key for key in config.study.tune if key in changes | point]:
            raise UserError(f"{fixed[0]} is tuned, so neither --grid nor the variant {name} may set it.")
        try:
            arm = _configure(config, changes | point)
            if method_of(arm).in_every_study:
                raise UserError("linear methods are among every study's baselines. Name only networks.")
            filled = with_defaults(arm)
            method, is_baseline = baseline_of(filled), method_of(filled).is_baseline
            kept = {key: value for key, value in (changes | point).items() if not _is_about_sharing(key)}
            if filled.model.pretrained and not config.model.pretrained and "model.pretrained" not in kept:
                kept["model.pretrained"] = filled.model.pretrained  # The method's default.
            kept |= {ROWS: kept.pop(ROWS)} if ROWS in kept else {}  # It ends the name: see `Arm.curve`.
            alone, baseline = _configure(config, kept | {"method": method}), _with_point(method, kept)
            if is_baseline and asked in config.variants:
                baseline = _with_point(asked, {key: point[key] for key in point if key in kept})
            wanted = {baseline: alone} if is_baseline else {baseline: alone, _with_point(name, point): arm}
            for title in [title for title in wanted if title not in arms]:
                arms[title] = Arm(title, wanted[title], baseline, numbers)
        except UserError as error:
            raise type(error)(f"{_with_point(name, point)}: {error}") from None
    return arms


def common_config(config: Config) -> Config:
    """Returns what must stay the same for a study to go on. Methods, variants and seeds may be added."""
    open_keys = {"seed": 0, "variants": {}, "study.methods": (), "study.seeds": 3, "study.rows": ()}
    return with_defaults(override(config, {"method": stand_in(config)} | open_keys))


def bears_on(key: str, config: Config) -> bool:
    """Returns whether a key can change what an arm with this config learns."""
    type_of(config, key)
    method, (section, _, rest) = method_of(config), key.partition(".")
    if method.is_baseline and _is_about_sharing(key):
        return False
    regularisers = {*method.regularisers, *config.regularisers}
    if key == "htan.weight":
        return any(name.endswith("-distance") for name in regularisers)
    return {
        "htan": method.learns_relations,
        "label_embedding": method.joins_labels,
        "auxiliary": method.has_hierarchy,
        "adversarial": "adversarial" in regularisers,
        "orthogonality": "orthogonality" in regularisers,
        "options": rest in options_in_use(config),
    }.get(section, True)


def _is_in_every_study(config: Config, name: str) -> bool:
    return (
        name not in config.variants and method_of(override(config, _look_up(config, name)[1])).in_every_study
    )


def _is_about_sharing(key: str) -> bool:
    if key.startswith("options."):
        return key.split(".")[1] not in (*ENCODERS, *KINDS)
    return bool(_ABOUT_SHARING.fullmatch(key))


def _look_up(config: Config, name: str) -> tuple[str, Changes]:
    """Returns the standard name of a method or variant, and its changes to the config."""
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
    """Returns each combination of the grid's values."""
    _refuse_unpaired("--grid", grid)
    for key, values in grid.items():
        if key == "method":
            raise UserError("--grid cannot change the method. List methods in --methods.")
        if isinstance(values, str) or not values:
            raise UserError(f"--grid {key} needs a list of one value or more.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _sizes(config: Config) -> list[Changes]:
    """Returns the change for each point of the learning curve, the fewest rows first."""
    rows = config.study.rows
    if rows and config.data.train_rows:
        raise UserError(f"--rows sets {ROWS} by itself. Leave that key out.")
    sizes = [{ROWS: count} for count in sorted({count for count in rows if count != "all"})]
    return [*sizes, {}] if "all" in rows or not rows else sizes


def _refuse_unpaired(what: str, changes: Mapping[str, Any]) -> None:
    """Refuses a change that would give the arms different examples or metrics."""
    if ROWS in changes:
        raise UserError(f"{what} changes {ROWS}. For a learning curve, use --rows N1,N2.")
    if key := next(filter(_THE_SAME_FOR_ALL.fullmatch, changes), None):
        raise UserError(
            f"{what} changes {key}, which all methods of a study must have in common. "
            f"Give it with --set, and use another --workdir for each value."
        )


def _configure(config: Config, changes: Changes) -> Config:
    """Returns the checked config of one arm. A method that trains tasks alone sheds the sharing keys."""
    chosen = override(Config(modules=config.modules), {"method": changes.get("method", config.method)})
    if method_of(chosen).is_baseline:
        changes = {key: value for key, value in changes.items() if not _is_about_sharing(key)}
        changes |= {"method": chosen.method} | _PLAIN_TRAINING
        changes |= {f"tasks.{name}.weight": 1.0 for name in config.tasks}
        changes |= {f"tasks.{name}.rate": None for name, task in config.tasks.items() if task.rate}
    if not method_of(chosen).learns_shared_layers:
        # Only the keys that were set: setting a key about the length would cost this arm the recipe's steps.
        given = given_keys(config) | changes.keys()
        changes = changes | _NO_BALANCER | {key: value for key, value in _ONE_STAGE.items() if key in given}
    config = override(config.model_copy(update={"study": StudyConfig()}), changes | {"variants": {}})
    check_config(config)
    if config.train.optimizer == CUSTOM:
        raise UserError("A study cannot take an optimiser from Python. Name one in train.optimizer.")
    return config


def _with_point(name: str, point: Changes) -> str:
    """Returns an arm's name at a point of the grid, such as `hard,model.blocks=2`."""
    return ",".join([name, *(f"{key}={value}" for key, value in point.items())])
