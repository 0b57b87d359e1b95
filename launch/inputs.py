"""The user's files that a config needs, and the config as it must read on the workers."""

import importlib.machinery
import importlib.util
from collections.abc import Iterable
from pathlib import Path

from etils import epath

from mtl_jax.config import Config, TaskConfig
from mtl_jax.config.overrides import given_keys, validate_given
from mtl_jax.data.files.folders import split_files
from mtl_jax.data.files.opening import files_of
from mtl_jax.data.hub import model_files
from mtl_jax.data.public.catalogue import find_set
from mtl_jax.data.public.locate import PublicFile, Recipe, users_copy
from mtl_jax.data.public.tfds_folders import find_version_folder
from mtl_jax.data.public.vectors import VECTORS
from mtl_jax.data.sources import local_files, read_source
from mtl_jax.data.tokens.vectors import HUB
from mtl_jax.data.unlabelled import public_texts
from mtl_jax.encoders.sentences import sentence_files
from mtl_jax.errors import UserError
from mtl_jax.methods import method_of

CODE, PUBLIC = "code", "public"  # On the workers, PYTHONPATH and MTL_JAX_DATA.
_MODULE_SUFFIXES = (*importlib.machinery.SOURCE_SUFFIXES, *importlib.machinery.EXTENSION_SUFFIXES)


def files_under(folder: Path) -> list[Path]:
    """Returns the files in a folder and below, but for hidden ones and Python's caches."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") or part == "__pycache__" for part in path.relative_to(folder).parts)
    )


def modules_under(package: Path) -> list[Path]:
    """Returns the files in a package's folder that Python can import."""
    return [
        path
        for path in files_under(package)
        if path.name.endswith(_MODULE_SUFFIXES)
        and all(part.isidentifier() for part in path.relative_to(package).parent.parts)
    ]


def read_local_tasks(config: Config) -> None:
    """Reads the user's task files, so that a mistake in one costs no VM."""
    for name, settings in config.tasks.items():
        if not settings.dataset:
            read_source(name, f"tasks.{name}", settings)


class Inputs:
    """Finds the files that training reads, and no others. The same config always gives the same names."""

    def __init__(self, config: Config) -> None:
        self.files: dict[str, Path] = {}  # By their names in the archive.
        self._places: dict[Path, str] = {}
        tree = config.model_dump()
        entries = {f"tasks.{name}": entry for name, entry in tree["tasks"].items()}
        entries |= {f"auxiliary.{name}": tree["auxiliary"][name] for name in ("treebank", "chunks")}
        settings = {key: TaskConfig.model_validate(entry) for key, entry in entries.items()}
        for key, path in local_files(config).items():
            entry, _, field = key.rpartition(".")
            entries[entry][field] = self._add_task_path(key, path, settings[entry])
        for key, task in settings.items():
            if key.startswith("tasks.") or method_of(config).has_hierarchy:
                self._add_data_set(key, task)
        for key in ("init_from", "teacher"):
            if tree[key] and not tree[key].startswith("gs://"):
                raise UserError(
                    f"{key}: the workers cannot see {tree[key]}. Copy it to a bucket, and name that."
                )
        tree["modules"] = [self._add_module(module) for module in config.modules]
        tree["model"]["vectors"] = self._add_vectors(config.model.vectors)
        if config.model.pretrained:
            tree["model"]["pretrained"] = self._add_model("model.pretrained", config.model.pretrained)
        self.config = validate_given(tree, given_keys(config))

    def _add(self, path: Path, members: Iterable[Path] = ()) -> str:
        """Adds a file, or some of a folder's, and returns its path on the workers.

        A file keeps its name, which tells readers the format.
        """
        place = self._places.setdefault(path.resolve(), f"files/{len(self._places)}")
        if path.is_file():
            self.files[f"{place}/{path.name}"] = path
            return f"{place}/{path.name}"
        self.files |= {f"{place}/{member.relative_to(path).as_posix()}": member for member in members}
        return place

    def _add_task_path(self, key: str, path: Path, task: TaskConfig) -> str:
        if not path.is_file() and not path.is_dir():
            raise UserError(f"{key}: there is no file or folder {path}. Check the path.")
        if path.is_file():
            sent = self._add(path)
            folder = sent.rpartition("/")[0]
            self.files |= {f"{folder}/{file.name}": file for file in files_of(path, task.format)}
            return sent
        if not task.dataset:
            try:
                splits = map(Path, split_files(task).values())
            except UserError as error:  # The readers know no task's name.
                raise UserError(f"{key}: {error}") from None
            members = [file for split in splits for file in files_of(split, task.format)]
            return self._add(path, [file for file in members if path in file.parents])
        if task.synthetic:
            return self._add(path)
        if task.dataset.startswith("tfds:"):
            version = Path(find_version_folder(task.dataset.removeprefix("tfds:"), epath.Path(path)))
            return self._add(version, [file for file in files_under(version) if file.parent == version])
        return self._add(path, find_set(task.dataset).locate(task.path).values())

    def _add_data_set(self, key: str, task: TaskConfig) -> None:
        if not task.dataset or task.path or task.train or task.synthetic:
            return
        if task.dataset.startswith("tfds:"):
            raise UserError(
                f"The workers cannot see your copy of {task.dataset}. Set {key}.path to the folder of the "
                "set's version, which is then sent, or to a TFDS data folder in a bucket."
            )
        for file in find_set(task.dataset).files.values():
            self._add_public(file)
        if task.unlabelled and (texts := public_texts(task.unlabelled)):
            self._add_public(texts)

    def _add_public(self, file: PublicFile) -> None:
        """Adds the user's copy of a public file, or of what it is made from. Workers download the rest."""
        if copy := users_copy(file):
            self.files[f"{PUBLIC}/{Path(file.path).with_name(copy.name).as_posix()}"] = copy
        elif isinstance(file.origin, Recipe):
            for source in file.origin.inputs:
                self._add_public(source)
        elif file.origin is None:
            raise UserError(f"The workers cannot download {file.path}. Put your copy under $MTL_JAX_DATA.")

    def _add_vectors(self, name: str) -> str:
        if name in ("auto", "none"):
            return name
        if name.startswith(HUB):
            return HUB + self._add_model("model.vectors", name.removeprefix(HUB))
        if (path := Path(name).expanduser()).is_file():
            return self._add(path)
        if name not in VECTORS:
            raise UserError(
                f"model.vectors: there is no file {name}. Give a word-vector file, a name such as "
                "glove.6B.50d, hub:ID or none."
            )
        self._add_public(VECTORS[name])
        return name

    def _add_model(self, key: str, source: str) -> str:
        if (folder := Path(source).expanduser()).is_dir():
            return self._add(folder, model_files(folder) + sentence_files(folder))
        if source.startswith(("/", ".", "~")) or source.partition("@")[0].count("/") > 1:
            raise UserError(f"{key}: there is no folder {source}. Name a model's folder, or a hub id.")
        return source

    def _add_module(self, module: str) -> str:
        if module.endswith(".py"):
            if not Path(module).is_file():
                raise UserError(f"modules: there is no file {module}. Check the path.")
            return self._add(Path(module))
        top = module.partition(".")[0]
        spec = importlib.util.find_spec(top) if top else None
        if spec is None:
            raise UserError(f"Cannot import {module}. Give a .py file, or a module on PYTHONPATH.")
        for folder in map(Path, spec.submodule_search_locations or ()):
            for path in modules_under(folder):
                self.files[f"{CODE}/{top}/{path.relative_to(folder).as_posix()}"] = path
        if spec.submodule_search_locations is None and spec.has_location and spec.origin:
            self.files[f"{CODE}/{Path(spec.origin).name}"] = Path(spec.origin)
        return module
