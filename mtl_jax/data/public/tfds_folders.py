"""Any prepared TFDS set as a task: finding its folder, and keeping its rows for next time."""

import fnmatch
import json
import os
import re

from etils import epath

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import TaskData
from mtl_jax.data.public.stored import FORMAT, load_or_make
from mtl_jax.errors import UserError, suggest
from mtl_jax.system.cache import stamp
from mtl_jax.system.places import cache_folder

_NAME = re.compile(
    r"(?P<name>\w+)(?:/(?P<config>\w[\w.+-]*))?(?::(?P<version>(?:(?:\d+|\*)\.){2}(?:\d+|\*)))?"
)
_INFO = "dataset_info.json"


def load_tfds(name: str, settings: TaskConfig) -> TaskData:
    """Returns the splits of the prepared TFDS set `name`, which is SET[/CONFIG][:VERSION].

    `settings.path` is TFDS's data dir, or the folder of the version itself.
    """
    root = settings.path or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    try:
        folder = find_version_folder(
            name, epath.Path(root if "://" in root else os.path.abspath(os.path.expanduser(root)))
        )
        # Preparing a set again rewrites this file, even where its contents stay the same.
        written = (folder / _INFO).read_bytes(), (folder / _INFO).stat().mtime
        shards = sorted((path.name, path.stat().length) for path in folder.glob("*-of-*"))
    except UserError:
        raise
    except Exception as error:  # Each bucket's client has errors of its own.
        raise UserError(f"Cannot read {root}: {error}. Check the path, and your access to it.") from None
    key = stamp([], FORMAT, str(folder), written, shards, settings.text, settings.label, settings.kind)

    def read() -> TaskData:
        from mtl_jax.data.public.tfds_rows import read_prepared

        return read_prepared(folder, settings)

    return load_or_make(cache_folder() / "prepared" / f"tfds-{key}" / "rows.arrow", read)


def find_version_folder(name: str, root: epath.Path) -> epath.Path:
    """Returns the folder of the one version that `name` means, in a data dir or as `root` itself."""
    parts = _NAME.fullmatch(name)
    if not parts:
        raise UserError(f"tfds:{name} is no name of a set. Write it like tfds:glue/cola or tfds:snli:1.1.0.")
    if (root / _INFO).exists():
        held = json.loads((root / _INFO).read_text()).get("name")
        if held != parts["name"]:
            raise UserError(
                f"{root} holds the set {held!r}, not {parts['name']!r}. Change `dataset` or `path`."
            )
        return root
    folder = _child(root, parts["name"], name)
    default = folder / ".config" / "metadata.json"
    config = parts["config"] or (default.exists() and json.loads(default.read_text())["default_config_name"])
    if config:
        folder = _child(folder, config, name)
    versions = [
        path
        for path in folder.iterdir()
        if re.fullmatch(r"\d+\.\d+\.\d+", path.name) and fnmatch.fnmatch(path.name, parts["version"] or "*")
    ]
    if not versions:
        held = ", ".join(sorted(path.name for path in folder.iterdir())) or "nothing"
        raise UserError(f"tfds:{name} is not prepared in {folder}, which holds: {held}. Name one of those.")
    return max(versions, key=lambda path: [int(number) for number in path.name.split(".")])


def _child(folder: epath.Path, child: str, name: str) -> epath.Path:
    if (folder / child).is_dir():
        return folder / child
    others = sorted(path.name for path in folder.iterdir() if path.name[0] != ".") if folder.is_dir() else []
    hint = f"{suggest(child, others)} " if others else ""
    raise UserError(
        f"tfds:{name} is not prepared: {folder} has no {child!r}. {hint}"
        "Prepare it with `tfds build`, or set the task's `path` to the data dir that has it."
    )
