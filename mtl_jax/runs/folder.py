"""A run folder or an export: the files that describe its model, and those that hold its parameters."""

import dataclasses
import importlib.metadata
import logging
import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtl_jax import __version__
from mtl_jax.config import Config
from mtl_jax.config.loading import import_modules
from mtl_jax.data.corpus import Fingerprints
from mtl_jax.data.seen import ROLES, SeenTexts
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError, require
from mtl_jax.runs import files
from mtl_jax.runs.faults import damaged
from mtl_jax.runs.files import CHECKPOINTS, CONFIG, FORMAT_VERSION, MODEL, RESULTS, SEARCH, SEEN, TOKENIZER
from mtl_jax.runs.logs import EVENTS, METRICS
from mtl_jax.runs.migrations.json_files import stored_config
from mtl_jax.runs.spec import ModelSpec, Stage, checkpoint_folders
from mtl_jax.runs.storage import Store, open_store, read_arrays, write_arrays
from mtl_jax.runs.weights import read_weights, with_all_tasks
from mtl_jax.tasks import Task, task_from_json

if TYPE_CHECKING:
    from mtl_jax.runs.checkpoints import Checkpoints

logger = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")
_HEADER = ("format_version", "holds", "versions")


class Folder:
    """A run or an export. It has a model of its own, or parts in subfolders that serve its tasks, or both."""

    def __init__(self, location: str | os.PathLike[str] | Store, step: int | None = None) -> None:
        """With a `step`, its model is that of this step's checkpoint, and not the best on dev."""
        require(step, numbers.Integral | None, "step takes the number of a checkpoint's step")
        self.store, self.step = open_store(location), step
        self._warned: set[int] = set()  # The stages that were said to be unfinished.

    def holds(self) -> str | None:
        """Returns `run`, `export`, or None if the folder is missing or is not ours."""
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
        """Refuses a folder that holds anything but a `run` or an `export`, whichever is to be written."""
        if self.holds() != holding and (names := self.store.names()):
            raise UserError(
                f"{self.store} holds other files, such as {names[0]}. Give {flag} a new or empty folder."
            )

    def refuse_unless_made_by(self, command: str) -> None:
        """Refuses a `--workdir` that holds anything but the work of `train`, `auto` or `group`, as named."""
        self.refuse_unless_free_for("run", "--workdir")
        if (maker := self.made_by()) not in (None, command):
            raise UserError(f"{self.store} is the work of `mtl-jax {maker}`. Choose another --workdir.")

    def made_by(self) -> str | None:
        """Returns the command that has begun a model in this folder, if any."""
        marks = {"auto": SEARCH, "group": files.GROUPING, "train": MODEL}
        return next((command for command, name in marks.items() if self.store.exists(name)), None)

    # Reading.

    def config(self) -> Config:
        """Returns the stored config, converted from any release's. Raises if the folder is not ours."""
        if self.holds() is None:
            if self.store.exists(files.GRAPH):
                raise UserError(f"{self.store} is an ONNX export, which only answers texts. Name its run.")
            if self.store.exists(files.STUDY):
                raise UserError(f"{self.store} is a study. Name one of its subfolders, which are runs.")
            raise UserError(f"{self.store} is not a run or an export. Name the --workdir of `mtl-jax train`.")
        tree = self.store.read_json(CONFIG)
        return stored_config({key: value for key, value in tree.items() if key not in _HEADER})

    def fingerprints(self) -> Fingerprints:
        """Returns the checksums of the rows that it was trained and scored on, by task and split."""
        return self.store.read_json(MODEL)["data"]

    def tasks(self) -> dict[str, Task]:
        """Returns the tasks of its own model or, if it has none, those of its parts."""
        return {task["name"]: task_from_json(task) for task in self.store.read_json(MODEL)["tasks"]}

    def served_tasks(self) -> dict[str, Task]:
        """Returns `tasks`, after any that a warm start has kept in a part, and without masked words."""
        tasks, parts = self.tasks(), self.store.read_json(MODEL).get("parts", {})
        kept = {name: Folder(self.store / parts[name]).tasks()[name] for name in parts if name not in tasks}
        return {name: task for name, task in (kept | tasks).items() if task.kind != "mlm"}

    def serving(self) -> dict[str, "Folder"]:
        """Returns for each task the folder whose model answers it: this one, or one of its parts."""
        self.config()
        if not self.store.exists(MODEL) and (maker := self.made_by()):
            raise UserError(f"{self.store} has not finished. Run the same `mtl-jax {maker}` command again.")
        parts = self.store.read_json(MODEL).get("parts", {})
        if self.step is not None and (parts or self.members() or self.holds() == "export"):
            raise UserError(
                f"{self.store} has no checkpoints by step. --step takes a run of `mtl-jax train`."
            )
        folders = {part: Folder(self.store / part) for part in parts.values()}
        return {name: folders[parts[name]] if name in parts else self for name in self.served_tasks()}

    def members(self) -> list["Folder"]:
        """Returns the models of an ensemble, the best first. Any other folder has none."""
        return [
            Folder(self.store / files.MEMBERS / name) for name in sorted((self.store / files.MEMBERS).names())
        ]

    def spec(self) -> ModelSpec:
        """Returns the description of its own model."""
        config, model, text = self.config(), self.store.read_json(MODEL), self.store.read(TOKENIZER)
        try:
            tokenizer = Tokenizer.from_json(text.decode())
        except Exception as error:  # The library raises no narrower type.
            raise damaged(self.store / TOKENIZER, error) from None
        # Format 1 had no other family than BERT's.
        pretrained = model["pretrained"] and {"model_type": "bert"} | model["pretrained"]
        further = (model.get("sentences"), tuple(model.get("kept", ())), tuple(model.get("inherited", ())))
        tasks = self.tasks() if self.step is None else self._tasks_at_step()
        return ModelSpec(config, tasks, tokenizer, model["embedding_size"], pretrained, *further)

    def _tasks_at_step(self) -> dict[str, Task]:
        """Returns `tasks`. Thresholds and temperatures fit only the best checkpoint, so others go without."""
        from mtl_jax.runs.checkpoints import Checkpoints

        tasks = self.tasks()
        folders = checkpoint_folders(self.config(), tasks)
        if all(Checkpoints(self.store / folder).best_step() == self.step for folder in folders):
            return tasks
        return {name: dataclasses.replace(task.uncalibrated(), thresholds=()) for name, task in tasks.items()}

    def spec_with(self, modules: Sequence[str]) -> ModelSpec:
        """Imports the user's modules, and returns `spec`. A folder never imports code by itself."""
        import_modules(modules)
        spec = self.spec()
        if spec.config.modules and not modules:
            names = ", ".join(Path(module).name for module in spec.config.modules)
            raise UserError(
                f"{self.store} was trained with modules of your own ({names}), and a run folder never "
                f"imports code by itself. Pass each again with --module, or with load(..., modules=[...])."
            )
        return spec

    def seen_texts(self, earlier: bool = False) -> SeenTexts | None:
        """Returns the texts that its own model has seen, or None for a folder of format 1 or 2.

        They include those of the runs and teachers behind it, which `earlier` asks for alone.
        """
        if not self.store.exists(SEEN):
            return None
        arrays = read_arrays(self.store, SEEN)
        return SeenTexts(*(arrays[f"earlier_{role}" if earlier else role] for role in ROLES))

    def variables(self, stage: Stage) -> dict[str, Any]:
        """Returns a stage's Flax variables: a run's best checkpoint, or an export's weights."""
        if self.holds() == "export":
            weights = read_weights(self.store, stage.index)
            if self.store.read_json(CONFIG)["format_version"] > 1:
                return with_all_tasks(stage, weights)
            from mtl_jax.runs.migrations.arrays import upgrade_export

            return upgrade_export(stage, weights)
        if self.step is not None:
            return {"params": self.checkpoints(stage).at(self.step, "params")[0]}
        step, (params,) = self.checkpoints(stage).best("params")
        if not self.store.exists(RESULTS) and stage.index not in self._warned:
            self._warned.add(stage.index)
            whose = "" if stage.checkpoints == CHECKPOINTS else f" of the model for {stage.name}"
            logger.warning(
                f"{self.store} has not finished training, so this uses the checkpoint of step {step}{whose}. "
                "Run the same `mtl-jax train` command again to finish it."
            )
        return {"params": params}

    def checkpoints(self, stage: Stage) -> "Checkpoints":
        """Returns a stage's checkpoints, which are converted from older formats as they are read."""
        from mtl_jax.runs.migrations.arrays import MigratingCheckpoints  # An export does not wait for Orbax.

        return MigratingCheckpoints(self.store / stage.checkpoints, stage)

    def stages_saved(self) -> list[bool]:
        """Returns whether each stage of the run has a checkpoint."""
        from mtl_jax.runs.checkpoints import Checkpoints

        if self.store.exists(MODEL):
            folders = checkpoint_folders(self.config(), self.tasks())
            return [bool(Checkpoints(self.store / folder).steps()) for folder in folders]
        if any(name.isdecimal() or name.startswith("task_") for name in (self.store / CHECKPOINTS).names()):
            raise UserError(f"{self.store} has lost its {MODEL}. Restore it, or choose another --workdir.")
        return []

    # Writing.

    def clear(self) -> None:
        """Deletes what a start that saved no checkpoint has left."""
        if self.store.exists(METRICS):
            logger.warning(
                f"{self.store} holds no complete checkpoint, so training starts again from step 0."
            )
        scores = (files.PREDICTIONS, files.MISTAKES, files.RELATIONS)
        for name in (CHECKPOINTS, MODEL, METRICS, EVENTS, files.DEVICES, *scores, files.TEACHER, files.KEPT):
            self.store.delete(name)

    def write(self, spec: ModelSpec, fingerprints: Fingerprints, holding: str = "run") -> None:
        """Writes the files that describe a model."""
        self.write_config(spec.config, holding)  # First, so that a folder left half-made is seen as ours.
        self.store.write(TOKENIZER, spec.tokenizer.json)
        fields = ("embedding_size", "pretrained", "sentences", "kept", "inherited")
        model = {field: getattr(spec, field) for field in fields}
        self.store.write_json(MODEL, {"tasks": _as_json(spec.tasks.values()), **model, "data": fingerprints})

    def write_parts(self, tasks: dict[str, Task], parts: dict[str, str], fingerprints: Fingerprints) -> None:
        """Describes a folder without a model of its own. `parts` has the subfolder that serves each task."""
        model = {"tasks": _as_json(tasks.values()), "parts": parts, "data": fingerprints}
        self.store.write_json(MODEL, model)

    def update_model(self, **entries: Any) -> None:
        """Replaces some entries of `model.json`."""
        self.store.write_json(MODEL, self.store.read_json(MODEL) | entries)

    def write_tasks(self, tasks: dict[str, Task]) -> None:
        self.update_model(tasks=_as_json(tasks.values()))

    def write_config(self, config: Config, holding: str = "run") -> None:
        """Writes `config.json`, whose header marks the folder as a `run` or an `export`."""
        versions = {"mtl_jax": __version__} | {name: importlib.metadata.version(name) for name in _LIBRARIES}
        header = dict(zip(_HEADER, (FORMAT_VERSION, holding, versions), strict=True))
        self.store.write_json(CONFIG, header | config.model_dump(mode="json"))

    def write_seen_texts(self, seen: SeenTexts, earlier: SeenTexts) -> None:
        """Writes all texts that its model has seen, and the `earlier` ones that its splits respect."""
        arrays = vars(seen) | {f"earlier_{role}": keys for role, keys in vars(earlier).items()}
        write_arrays(self.store, SEEN, arrays)


def refuse_newer(store: Store, version: int, known: int) -> None:
    """Refuses a folder whose format `version` is later than the latest `known`."""
    if version > known:
        raise UserError(
            f"{store} has format version {version}, and this mtl_jax reads up to {known}. Upgrade mtl_jax."
        )


def _as_json(tasks: Iterable[Task]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(task) for task in tasks]
