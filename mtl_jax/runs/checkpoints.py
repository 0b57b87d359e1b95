"""Orbax checkpoints of one model: the latest two, and those that they name as the best on dev.

Arrays are saved from the host, without a device axis, so any number of devices can restore them. Process 0
alone saves them.
"""

import logging
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from mtl_jax.errors import UserError
from mtl_jax.runs.escaping import escape_keys, unescape_keys
from mtl_jax.runs.faults import is_damage, is_full_disk, reading, storage_fault, writing
from mtl_jax.runs.storage import Store
from mtl_jax.system.private_apis import patient_numpy_handler

logger = logging.getLogger(__name__)
Loaded = TypeVar("Loaded")
_FORMAT_VERSION = 2  # Of a checkpoint. The first did not say.
_COMPLETE = "commit_success.txt"  # Orbax writes it last, which needs no rename.
_ASIDE = "damaged"


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filters out a failed save's traceback, which Orbax logs several times before it raises the error."""
    error = record.exc_info[1] if record.exc_info else None
    return not (is_full_disk(error) or storage_fault(error))


logging.getLogger("absl").addFilter(_is_worth_logging)


def flatten(tree: Any) -> dict[str, Any]:
    """Returns a tree's leaves by path, so that a checkpoint does not depend on the classes that hold them."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def unflatten(like: Any, leaves: dict[str, Any]) -> Any:
    """Returns what `flatten` gave as a tree with the structure of `like`."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in flatten(like)])


class Checkpoints:
    """One stage's checkpoints. Each has `params`, the rest of the training `state`, and JSON `progress`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._manager: Any = None
        self._best_of: dict[int, int | None] = {}

    def steps(self) -> list[int]:
        """Returns the steps of the complete checkpoints, newest first."""
        names = (name for name in self.store.names() if name.isdecimal())
        return sorted((int(name) for name in names if self.store.exists(f"{name}/{_COMPLETE}")), reverse=True)

    def latest(self) -> tuple[dict[str, Any], Any, dict[str, Any]] | None:
        """Returns the progress, parameters and flat state of the latest intact checkpoint, if any."""
        if not (steps := self.steps()):
            return None

        def load(step: int) -> tuple[dict[str, Any], Any, dict[str, Any]]:
            params, state = self._arrays(step, "params", "state")
            return self._progress(step), params, state

        return self._first_intact(steps, load)

    def best(self, *items: str) -> tuple[int, list[Any]]:
        """Returns the best step on dev and its `items`, which are `params` or `state`.

        Before any evaluation, that is the latest step.
        """
        if not (steps := self.steps()):
            raise UserError(
                f"{self.store} holds no checkpoint. Let the training run first, or restore it from a copy."
            )
        named = [self._named_best(step) for step in steps]
        return self._first_intact(dict.fromkeys(named + steps), lambda at: (at, self._arrays(at, *items)))

    def discard_after(self, step: int) -> None:
        """Deletes what is half-written and sets aside what is damaged, before going on from `step`."""
        complete = self.steps()
        for name in filter(str.isdecimal, self.store.names()):
            if int(name) not in complete:
                if int(name) > step:
                    logger.warning(f"Checkpoint {self.store / name} is incomplete. Using the one before.")
                self.store.delete(name)
            elif int(name) > step:
                aside = f"{_ASIDE}/{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
                self.store.move(name, aside)
                logger.warning(f"Checkpoint {self.store / name} is set aside as {self.store / aside}.")

    def save(self, step: int, params: Any, state: Any, progress: dict[str, Any]) -> None:
        """Starts to write a checkpoint of arrays on the host, and returns at once."""
        trees = {"params": params, "state": flatten(state)}
        checksums = {item: _checksum(tree) for item, tree in trees.items()}
        progress = progress | {"format_version": _FORMAT_VERSION, "checksums": checksums}
        self._best_of[step] = progress["best_step"]
        items = {item: ocp.args.PyTreeSave(escape_keys(tree)) for item, tree in trees.items()}
        self.store.check_lease()
        with writing(self.store):
            self._manager = self._manager or self._open()
            self._manager.save(
                step, args=ocp.args.Composite(progress=ocp.args.JsonSave(progress), **items), force=True
            )

    def close(self) -> None:
        """Waits for the last save."""
        manager, self._manager = self._manager, None
        if manager:
            with writing(self.store):
                manager.close()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Tells Orbax which checkpoints to keep: the latest two, and the best that each of those names."""
        latest = sorted(info.step for info in checkpoints)[-2:]
        for step in set(latest) - set(self._best_of):
            self._best_of[step] = self._named_best(step)
        kept = {*latest, *(self._best_of[step] for step in latest)}
        return [info.step in kept for info in checkpoints]

    def _open(self) -> Any:
        self.store.root.mkdir(parents=True, exist_ok=True)
        alone = _this_process()
        options = ocp.CheckpointManagerOptions(
            create=False,
            # If that fails in the background, Orbax waits 20 minutes for it.
            async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
            preservation_policy=self,
            multiprocessing_options=alone,
            temporary_path_class=ocp.path.atomicity.CommitFileTemporaryPath,
            save_root_metadata=False,
        )
        handlers = {item: _tree_handler() for item in ("params", "state")}
        handlers["progress"] = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
        return ocp.CheckpointManager(self.store.root, options=options, item_handlers=handlers)

    def _first_intact(self, steps: Iterable[int], load: Callable[[int], Loaded]) -> Loaded:
        """Returns what `load` gives for the first of `steps` that is not damaged."""
        passed_over = False
        for step in steps:
            try:
                with reading(self.store / str(step)):
                    loaded = load(step)
            except Exception as error:
                if not is_damage(error):
                    raise
                cause = str(error).strip().partition("\n")[0][:200]
                logger.warning(f"Checkpoint {self.store / str(step)} is damaged ({cause}).")
                passed_over = True
            else:
                if passed_over:
                    logger.warning(f"Using the checkpoint of step {step} instead.")
                return loaded
        raise UserError(
            f"Every checkpoint in {self.store} is damaged. Restore a copy, or train in a new --workdir."
        )

    def _named_best(self, step: int) -> int:
        """Returns the best step as of `step`. A damaged one names itself, so that loading it says why."""
        try:
            return self._progress(step)["best_step"] or step
        except Exception as error:
            if not is_damage(error):
                raise
            return step

    def _progress(self, step: int) -> dict[str, Any]:
        return self.store.read_json(f"{step}/progress/metadata")

    def _arrays(self, step: int, *items: str) -> list[Any]:
        checksums = self._progress(step)["checksums"]
        handler = _tree_handler()
        trees = []
        for item in items:
            with (self.store / f"{step}/{item}").on_disk() as folder:
                trees.append(unescape_keys(handler.restore(folder)))
        for item, tree in zip(items, trees, strict=True):
            if _checksum(tree) != checksums[item]:
                raise ValueError(f"the checksum of {step}/{item} differs")
        return trees


def _tree_handler() -> Any:
    arrays = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, patient_numpy_handler()), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    return ocp.PyTreeCheckpointHandler(multiprocessing_options=_this_process(), type_handler_registry=arrays)


def _this_process() -> Any:
    """Returns the options that keep Orbax from waiting for the other hosts."""
    index = jax.process_index()
    if jax.process_count() == 1:
        return ocp.options.MultiprocessingOptions()
    return ocp.options.MultiprocessingOptions(index, {index}, f"process{index}")


def _checksum(tree: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total
