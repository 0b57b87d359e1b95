"""The files that describe a run or an export, and their format version."""

import dataclasses
import importlib.metadata
import os
from typing import TYPE_CHECKING, Any

from mtl_jax import __version__
from mtl_jax.config import Config
from mtl_jax.config.forms import stored_config
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.runs.blueprint import Blueprint
from mtl_jax.runs.storage import Store, open_store
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.runs.checkpoints import Checkpoints

FORMAT_VERSION = 2
CONFIG, MODEL, TOKENIZER, RESULTS = "config.json", "model.json", "tokenizer.json", "results.json"
RELATIONS, MISTAKES, CHECKPOINTS = "relations.json", "mistakes.json", "checkpoints"
DEVICES, SEARCH, TEACHER = "devices.json", "auto.json", "teacher.json"
FINE_TUNED = "fine_tuned"  # Among the checkpoints.
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")
_HEADER = ("format_version", "holds", "versions")
_BESIDE_SCORES = ("train", "calibration", "warnings", "majority", "moved", "auto")

Fingerprints = dict[str, dict[str, str]]  # By task and split.


class Folder:
    """A run or an export."""

    def __init__(self, location: str | os.PathLike[str] | Store) -> None:
        self.store = open_store(location)

    def holds(self) -> str | None:
        """`run`, `export`, or None if the folder is missing or is not ours."""
        if CONFIG not in self.store.names():
            return None
        try:
            header = self.store.read_json(CONFIG)
        except UserError:
            if self.store.exists(MODEL):
                raise
            return None
        if not isinstance(header, dict) or not all(key in header for key in _HEADER):
            return None
        refuse_newer(self.store, header["format_version"], FORMAT_VERSION)
        return header["holds"]

    def refuse_unless_free_for(self, holding: str, flag: str) -> None:
        if self.holds() != holding and (names := self.store.names()):
            raise UserError(
                f"{self.store} holds other files, such as {names[0]}. Give {flag} a new or empty folder."
            )

    def config(self) -> Config:
        if self.holds() is None:
            raise UserError(f"{self.store} is not a run or an export. Name the --workdir of `mtl-jax train`.")
        return stored_config(
            {key: value for key, value in self.store.read_json(CONFIG).items() if key not in _HEADER}
        )

    def fingerprints(self) -> Fingerprints:
        return self.store.read_json(MODEL)["data"]

    def tasks(self) -> dict[str, Task]:
        return {
            task["name"]: Task(**{key: _frozen(value) for key, value in task.items()})
            for task in self.store.read_json(MODEL)["tasks"]
        }

    def blueprint(self) -> Blueprint:
        if parts := self.parts():
            listed = ", ".join(str(self.store / part) for part in dict.fromkeys(parts.values()))
            raise UserError(f"{self.store} is the work of `mtl-jax auto`. Name one of its models: {listed}.")
        config, model = self.config(), self.store.read_json(MODEL)
        text = self.store.read(TOKENIZER)
        try:
            tokenizer = Tokenizer.from_json(text.decode())
        except Exception as error:  # The library raises no narrower type.
            raise UserError(
                f"{self.store / TOKENIZER} is damaged ({error}). Restore it from a copy."
            ) from None
        pretrained = (
            model["pretrained"] and {"model_type": "bert"} | model["pretrained"]
        )  # Format 1 had no other.
        further = (model.get("sentences"), tuple(model.get("kept", ())), tuple(model.get("inherited", ())))
        return Blueprint(config, self.tasks(), tokenizer, model["embedding_size"], pretrained, *further)

    def parts(self) -> dict[str, str]:
        """If `auto` made it, the subfolder that serves each task. Each is a run or an export."""
        if self.holds() and self.store.exists(SEARCH) and not self.store.exists(MODEL):
            raise UserError(f"{self.store} has not finished. Run the same `mtl-jax auto` command again.")
        return self.store.read_json(MODEL).get("parts", {}) if self.holds() else {}

    def whole(self) -> "Folder":
        """The one part that serves all tasks, if there is one. Otherwise this folder."""
        parts = set(self.parts().values())
        return Folder(self.store / parts.pop()) if len(parts) == 1 else self

    def write_parts(self, tasks: dict[str, Task], parts: dict[str, str], fingerprints: Fingerprints) -> None:
        described = [dataclasses.asdict(task) for task in tasks.values()]
        self.store.write_json(MODEL, {"tasks": described, "parts": parts, "data": fingerprints})

    def write(self, blueprint: Blueprint, fingerprints: Fingerprints, holding: str = "run") -> None:
        # First, so that a folder left half-made is seen as ours.
        self.write_config(blueprint.config, holding)
        self.store.write(TOKENIZER, blueprint.tokenizer.json)
        model = {
            "tasks": [dataclasses.asdict(task) for task in blueprint.tasks.values()],
            "embedding_size": blueprint.embedding_size,
            "pretrained": blueprint.pretrained,
            "sentences": blueprint.sentences,
            "kept": blueprint.kept,
            "inherited": blueprint.inherited,
            "data": fingerprints,
        }
        self.store.write_json(MODEL, model)

    def write_tasks(self, tasks: dict[str, Task]) -> None:
        described = [dataclasses.asdict(task) for task in tasks.values()]
        self.store.write_json(MODEL, self.store.read_json(MODEL) | {"tasks": described})

    def write_config(self, config: Config, holding: str = "run") -> None:
        versions = {"mtl_jax": __version__} | {name: importlib.metadata.version(name) for name in _LIBRARIES}
        header = dict(zip(_HEADER, (FORMAT_VERSION, holding, versions), strict=True))
        self.store.write_json(CONFIG, header | config.model_dump(mode="json"))

    def variables(self, blueprint: Blueprint, member: int) -> dict[str, Any]:
        """The Flax variables of one model: a run's best checkpoint, or an export's weights."""
        if self.holds() == "run":
            return {"params": self.checkpoints(blueprint, member).best("params")[1][0]}
        from mtl_jax.runs.weights import read_weights

        weights = read_weights(self.store, member)
        if self.store.read_json(CONFIG)["format_version"] > 1:
            return weights
        from mtl_jax.runs.migration import upgrade_export

        return upgrade_export(blueprint.members[member], weights)

    def checkpoints(self, blueprint: Blueprint, member: int) -> "Checkpoints":
        from mtl_jax.runs.migration import MigratingCheckpoints  # An export does not wait for Orbax.

        return MigratingCheckpoints(
            self.checkpoint_store(blueprint.config, member), blueprint.members[member]
        )

    def checkpoint_store(self, config: Config, member: int) -> Store:
        """The models of single tasks are numbered, since a task's name need not suit a path."""
        store = self.store / CHECKPOINTS
        if config.sharing.independent:
            return store / f"task_{member}"
        return store / FINE_TUNED / f"task_{member - 1}" if member else store


def split_scores(results: dict[str, Any]) -> dict[str, Any]:
    """Of `results.json`, the scores by split, task and metric."""
    return {key: own for key, own in results.items() if key not in _BESIDE_SCORES}


def refuse_newer(store: Store, version: int, known: int) -> None:
    if version > known:
        raise UserError(
            f"{store} has format version {version}, and this mtl_jax reads up to {known}. Upgrade mtl_jax."
        )


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
