"""Answers texts with an ONNX export, by ONNX Runtime. It imports neither JAX nor anything in the folder."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.inference.answerer import Answerer
from mtl_jax.inference.collectors import TextCollector, WordCollector
from mtl_jax.inference.ensemble import EnsemblePredictor
from mtl_jax.kinds.base import Arrays, Predictions
from mtl_jax.runs.files import GRAPH, MODEL
from mtl_jax.tasks import Task, task_from_json

ONNX_FORMAT = 1
PART, JOINED = "part", "joined"  # The graph's inputs that have defaults.
_BATCH_TOKENS = 512  # More would not stay in a CPU's cache.


class OnnxModel(Answerer):
    """A trained model that ONNX Runtime runs. Threads may share it."""

    def compile(self, tasks: Iterable[str] | None = None) -> "OnnxModel":
        """Returns the model, which has nothing to compile."""
        return self


@dataclasses.dataclass(eq=False)
class OnnxPredictor:
    """Tokenises texts as one network of the graph reads them, and decodes that network's outputs."""

    session: Any
    preprocessor: Preprocessor
    tasks: dict[str, Task]
    outputs: Mapping[str, Any]  # By task: the graph's `part` that answers it, and the names of its outputs.

    @property
    def tokenizer(self) -> Tokenizer:
        return self.preprocessor.tokenizer

    def same_inputs(self, tasks: list[Task], examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        """Returns the predictions of tasks with the same inputs, from one pass through what they share."""
        waiting = self.preprocessor.read_each(sorted(tasks, key=lambda task: not task.word_level), examples)
        predictions: dict[str, Predictions] = {}
        while waiting:
            first = next(iter(waiting.values()))
            alike = {name: waiting.pop(name) for name in list(waiting) if _same_tokens(waiting[name], first)}
            predictions |= self._predict(first, alike)
        return predictions

    def _predict(self, windows: Rows, rows: dict[str, Rows]) -> dict[str, Predictions]:
        """Runs each of the `windows` once, for tasks whose `rows` all have those tokens."""
        collectors: dict[str, Any] = {}
        for name, task in ((name, self.tasks[name]) for name in rows):
            if task.word_level:
                collectors[name] = WordCollector(task, rows[name], self._join_tags)
            else:
                collectors[name] = _PoolingCollector(task, rows[name], self._join)
        wanted = {name: self.outputs[name]["outputs"] for name in rows}
        for chosen in _batches(windows):
            inputs = _padded(windows, chosen)
            outputs = self._run(self.outputs[next(iter(rows))]["part"], wanted, inputs)
            for name, collector in collectors.items():
                collector.add(chosen, outputs[name], inputs["starts"])
        return {name: collector.decoded() for name, collector in collectors.items()}

    def _join(self, task: Task, joined: np.ndarray) -> Arrays:
        """Returns the outputs [1, ...] for a long text, from its windows' features or its words' scores."""
        entry, token = (
            self.outputs[task.name]["joined"],
            np.zeros((1, 2 if task.pair and not self.preprocessor.joined else 1, 1), np.int64),
        )
        inputs = {
            "tokens": token,
            "marks": token,
            "mask": token == 0,
            "starts": token[:, 0] == 0,
            JOINED: joined,
        }
        return self._run(entry["part"], {task.name: entry["outputs"]}, inputs)[task.name]

    def _join_tags(self, task: Task, windows: Sequence[Arrays]) -> Arrays:
        """Returns one text's tags. A tagger that chooses them together does so across the windows."""
        names = [name for name in windows[0] if name != "scores"]
        if len(windows) == 1 or "scores" not in windows[0]:
            return {name: np.concatenate([window[name] for window in windows]) for name in names}
        joined = self._join(task, np.concatenate([window["scores"] for window in windows]))
        return {name: joined[name][0] for name in names}

    def _run(self, part: int, wanted: Mapping[str, Mapping[str, str]], inputs: Arrays) -> dict[str, Arrays]:
        """Returns the outputs that are `wanted`, by task and key."""
        names = [name for outputs in wanted.values() for name in outputs.values()]
        arrays = dict(
            zip(names, self.session.run(names, inputs | {PART: np.array(part, np.int64)}), strict=True)
        )
        return {
            task: {key: arrays[name] for key, name in outputs.items()} for task, outputs in wanted.items()
        }


class _PoolingCollector(TextCollector):
    """Collects a task's outputs from windows. Those of a long text come from all its windows' features."""

    def __init__(self, task: Task, rows: Rows, join: Any) -> None:
        super().__init__(task, rows)
        self._join, self._owners = join, np.arange(len(rows)).repeat(rows.window_counts)
        self._waiting: dict[int, dict[int, np.ndarray]] = {}  # By text and window.

    def add(self, chosen: np.ndarray, arrays: Arrays, starts: Any) -> None:
        texts, features = self._owners[chosen], arrays.pop("features", None)
        counts = self._rows.window_counts[texts]
        super().add(np.where(counts > 1, -1, texts), arrays, starts)
        for at in np.flatnonzero(counts > 1):
            windows = self._waiting.setdefault(texts[at], {})
            windows[chosen[at]] = features[at]
            if len(windows) == counts[at]:
                del self._waiting[texts[at]]
                joined = self._join(self._task, np.stack([windows[number] for number in sorted(windows)]))
                super().add(texts[at : at + 1], joined, starts)


def _same_tokens(rows: Rows, first: Rows) -> bool:
    fields = ("lengths", "tokens", "marks", *(() if rows.starts is None else ("starts",)))
    return rows is first or all(
        np.array_equal(getattr(rows, field), getattr(first, field)) for field in fields
    )


def _batches(rows: Rows) -> Iterator[np.ndarray]:
    """Yields the numbers of some windows of about one length at a time."""
    longest = rows.lengths.max(1)
    order = np.argsort(-longest, kind="stable")
    while len(order):
        chosen, order = np.split(order, [max(_BATCH_TOKENS // max(longest[order[0]], 1), 1)])
        yield chosen


def _padded(rows: Rows, chosen: np.ndarray) -> Arrays:
    """Returns the graph's inputs [windows, S, length] for the `chosen` windows. `starts` has no S."""
    lengths = rows.lengths[chosen]
    positions = np.arange(max(lengths.max(), 1))
    mask = positions < lengths[..., None]
    indices = (rows.offsets[chosen][..., None] + positions)[mask]

    def padded(values: np.ndarray | None, dtype: Any) -> np.ndarray:
        array = np.zeros(mask.shape, dtype)
        array[mask] = True if values is None else values[indices]
        return array

    tokens, marks, starts = (
        padded(rows.tokens, np.int64),
        padded(rows.marks, np.int64),
        padded(rows.starts, bool),
    )
    return {"tokens": tokens, "marks": marks, "mask": mask, "starts": starts[:, 0]}


def _session(path: Path, threads: int | None) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise UserError("An ONNX export needs ONNX Runtime. Run: pip install onnxruntime") from None
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # By itself it counts the machine's cores, even those that this process may not use.
    options.intra_op_num_threads = threads or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    )
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # It would keep a plan for each shape that it meets.
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def load(folder: str | os.PathLike[str], threads: int | None = None) -> OnnxModel:
    """Opens an ONNX export.

    Args:
        folder: The export's folder.
        threads: How many cores one call may use. By default all.

    Example:
        load("model").predict_all(["a fine novel"])
    """
    folder = Path(folder)
    try:
        manifest = json.loads((folder / MODEL).read_bytes())
        if manifest["onnx_format"] > ONNX_FORMAT:
            raise UserError(f"{folder} was written by a newer mtl_jax. Upgrade, or use its own predictor.py.")
        session = _session(folder / GRAPH, threads)
        networks = [_network(entry, folder, session) for entry in manifest["networks"]]
    except UserError:
        raise
    except Exception as error:  # The libraries raise no narrower type.
        raise UserError(f"{folder} is incomplete or damaged ({error!r}). Export the run again.") from None
    tasks = {entry["name"]: task_from_json(entry) for entry in manifest["tasks"]}
    predictors: dict[tuple[int, ...], Any] = {}
    for team in map(tuple, manifest["answered_by"].values()):
        members: Any = [dict.fromkeys(networks[number].tasks, networks[number]) for number in team]
        predictors[team] = networks[team[0]] if len(team) == 1 else EnsemblePredictor(tasks, members)
    return OnnxModel({name: predictors[tuple(team)] for name, team in manifest["answered_by"].items()})


def _network(entry: Mapping[str, Any], folder: Path, session: Any) -> OnnxPredictor:
    tokenizer = Tokenizer.from_json((folder / Path(entry["tokenizer"]).name).read_text(encoding="utf-8"))
    tasks = {task["name"]: task_from_json(task) for task in entry["tasks"]}
    return OnnxPredictor(session, Preprocessor(tokenizer, **entry["preprocessor"]), tasks, entry["outputs"])
