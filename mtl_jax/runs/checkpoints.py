"""Orbax checkpoints of one model: the latest two, the best on dev, and those of `train.keep_every`.

Arrays are saved from the host, without a device axis, so any number of devices can restore them. Process 0
saves them, in the background. With several hosts, each saves its shards of Adam's moments beside them.
"""

import io
import logging
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from mtl_jax.errors import UserError
from mtl_jax.runs.escaping import escape_keys, unescape_keys
from mtl_jax.runs.faults import is_damage, is_full_disk, reading, storage_fault, writing
from mtl_jax.runs.storage import Store, read_arrays
from mtl_jax.system.private_apis import patient_numpy_handler

logger = logging.getLogger(__name__)
Loaded = TypeVar("Loaded")
_FORMAT_VERSION = 2  # Of a checkpoint. The first did not say.
_COMPLETE = "commit_success.txt"  # Orbax writes it last, which needs no rename.
_ASIDE = "damaged"
KEPT = "kept"  # In `progress`: whether the checkpoint is never deleted.
SHARDS = "shards"  # The folder of STEP/DEVICE.npz, and their key in a restored state.


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filters out a failed save's traceback, which Orbax logs several times before it raises the error.

    It also warns of each checkpoint between evaluations, which has no metrics.
    """
    if "did not provide metrics" in str(record.msg):
        return False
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
        self._saving: Future[None] | None = None
        self._best_of: dict[int, int | None] = {}
        self._kept: dict[int, bool] = {}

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
            progress = self._progress(step)
            if shards := [
                read_arrays(self.store, _shard_file(step, n)) for n in range(progress.get(SHARDS, 0))
            ]:
                state[SHARDS] = jax.tree.map(lambda *rows: np.stack(rows), *shards)
            return progress, params, state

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

    def best_step(self) -> int | None:
        """Returns the step that the latest checkpoint names as the best, if there is a checkpoint."""
        return next(map(self._named_best, self.steps()), None)

    def at(self, step: int, *items: str) -> list[Any]:
        """Returns the `items` of the checkpoint of one step."""
        if step not in (steps := self.steps()):
            raise UserError(
                f"{self.store} has no checkpoint of step {step}, only of {', '.join(map(str, steps[::-1]))}. "
                "train.keep_every keeps more of them."
            )
        return self._first_intact([step], lambda at: self._arrays(at, *items))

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
                if (self.store / f"{SHARDS}/{name}").names():
                    self.store.move(f"{SHARDS}/{name}", f"{aside}/{SHARDS}")
                logger.warning(f"Checkpoint {self.store / name} is set aside as {self.store / aside}.")

    def save(self, step: int, params: Any, state: Any, progress: dict[str, Any], shards: int = 0) -> None:
        """Starts to write a checkpoint of arrays on the host, once the one before it is written.

        `shards` is the number of devices whose files `save_shards` has written. If writing fails, the next
        `save` or `close` raises.
        """
        self._wait()
        self.store.check_lease()
        writer = ThreadPoolExecutor(1)
        self._saving = writer.submit(self._write, step, params, state, progress | {SHARDS: shards})
        writer.shutdown(wait=False)

    def save_shards(self, step: int, devices: Sequence[int], shards: Any) -> None:
        """Writes a file for each of this host's devices, from arrays [those devices, ...]."""
        for row, number in enumerate(devices):
            content = io.BytesIO()
            np.savez(content, **{name: array[row] for name, array in flatten(shards).items()})
            self.store.write(_shard_file(step, number), content.getvalue())

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _write(self, step: int, params: Any, state: Any, progress: dict[str, Any]) -> None:
        trees = {"params": params, "state": flatten(state)}
        checksums = {item: _checksum(tree) for item, tree in trees.items()}
        progress = progress | {"format_version": _FORMAT_VERSION, "checksums": checksums}
        self._best_of[step] = progress["best_step"]
        self._kept[step] = bool(progress.get(KEPT))
        last = (progress.get("lines") or [{}])[-1]
        metrics = {"dev": last["dev"], "step": step} if last.get("step") == step and "dev" in last else None
        items = {item: ocp.args.PyTreeSave(escape_keys(tree)) for item, tree in trees.items()}
        with writing(self.store):
            self._manager = self._manager or self._open()
            arguments = ocp.args.Composite(progress=ocp.args.JsonSave(progress), **items)
            self._manager.save(step, args=arguments, metrics=metrics, force=True)
            self._manager.wait_until_finished()
        if progress[SHARDS]:
            kept = self.steps()
            for name in (self.store / SHARDS).names():
                if int(name) < step and int(name) not in kept:
                    self.store.delete(f"{SHARDS}/{name}")

    def close(self) -> None:
        """Waits for the last save."""
        try:
            self._wait()
        finally:
            manager, self._manager = self._manager, None
            if manager:
                with writing(self.store):
                    manager.close()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Tells Orbax which checkpoints to keep: the latest two, the best that those name, and the `KEPT`."""
        latest = sorted(info.step for info in checkpoints)[-2:]
        for step in set(latest) - set(self._best_of):
            self._best_of[step] = self._named_best(step)
        kept = {*latest, *(self._best_of[step] for step in latest)}
        return [info.step in kept or self._is_kept(info.step) for info in checkpoints]

    def _open(self) -> Any:
        self.store.root.mkdir(parents=True, exist_ok=True)
        alone = _this_process()
        options = ocp.CheckpointManagerOptions(
            create=False,
            # If that fails in the background, Orbax waits 20 minutes for it.
            async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
            preservation_policy=self,
            best_fn=lambda metrics: metrics["dev"],  # Without one, Orbax writes no metrics.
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

    def _is_kept(self, step: int) -> bool:
        if step not in self._kept:
            try:
                self._kept[step] = bool(self._progress(step).get(KEPT))
            except Exception as error:
                if not is_damage(error):
                    raise
                self._kept[step] = False
        return self._kept[step]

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


def _shard_file(step: int, device: int) -> str:
    return f"{SHARDS}/{step}/{device}.npz"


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
