"""Public data sets and word vectors: found, or fetched, and prepared once."""

import dataclasses
import logging

from mtl_jax import __version__
from mtl_jax.config import TaskConfig
from mtl_jax.config.data import READING_KEYS
from mtl_jax.data.examples import TaskData
from mtl_jax.data.files.names import wanted_columns
from mtl_jax.data.public.catalogue import find_set, known_set
from mtl_jax.data.public.sets import PublicSet
from mtl_jax.data.public.vectors import find_vectors
from mtl_jax.errors import UserError, suggest
from mtl_jax.system.cache import stamp
from mtl_jax.system.places import cache_folder

__all__ = ["find_vectors", "load_public", "load_views"]

logger = logging.getLogger(__name__)


def load_views(settings: TaskConfig, view: str | None = None) -> list[TaskData]:
    """Returns each task that `settings` ask of a public set. All of them label the same rows."""
    public = known_set(settings.dataset or "")
    if view or not public or len(public.views) == 1:
        return [load_public(settings, view)]
    names = wanted_columns(settings.label, []) or [*public.views][: None if public.joint else 1]
    tasks = [load_public(settings, name) for name in names]
    if len(tasks) == 1:
        return tasks
    return [dataclasses.replace(data, label_column=name) for name, data in zip(names, tasks, strict=True)]


def load_public(settings: TaskConfig, view: str | None = None) -> TaskData:
    """Returns the labelled splits of `settings.dataset`. `view` picks one of the set's tasks."""
    from mtl_jax.data.public.stored import FORMAT, load_or_make

    name = settings.dataset or ""
    if name.startswith("tfds:"):
        from mtl_jax.data.public.tfds_folders import load_tfds

        _refuse(settings, READING_KEYS)
        if view == "parse":
            raise UserError(f"Trees cannot be read from {name}. Use ud_english_ewt, or CoNLL-U files.")
        return load_tfds(name.removeprefix("tfds:"), settings)
    public = find_set(name)
    chosen = _choose_view(public, settings, view)
    paths = public.locate(settings.path)
    key = stamp(paths.values(), FORMAT, __version__)
    folder = cache_folder() / "prepared" / f"{public.name.replace('/', '-')}-{chosen}-{key}"

    def prepare() -> TaskData:
        logger.info("Preparing %s, once, from %s.", public.name, next(iter(paths.values())).parent)
        from mtl_jax.data.public.builders import build

        return build(public, chosen, paths, folder)

    return load_or_make(folder / "rows.arrow", prepare)


def _choose_view(public: PublicSet, settings: TaskConfig, view: str | None) -> str:
    several = len(public.views) > 1
    _refuse(settings, (*READING_KEYS, "text", *(() if several else ("label",))))
    chosen = view or str(settings.label or next(iter(public.views)))
    if chosen not in public.views:
        cure = suggest(chosen, public.views) if several else "Choose another `dataset`."
        raise UserError(f"{public.name} has no {chosen!r} labels. {cure}")
    if settings.kind != public.views[chosen].kind:
        _refuse(settings, ("kind",))
    return chosen


def _refuse(settings: TaskConfig, keys: tuple[str, ...]) -> None:
    """Raises `UserError` if any of these keys is set."""
    for key in keys:
        if getattr(settings, key) is not None:
            raise UserError(
                f"`{key}` does not apply to {settings.dataset}, which is always read in one way. "
                "Unset it, or give a file as `path` with no `dataset`."
            )
