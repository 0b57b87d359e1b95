"""One trained stage, which answers the tasks that it serves."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mtl_jax.data.batches import task_batch
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.preprocessor import MAX_PARSED_TOKENS
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.inference.batching import BatchRunner
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.base import TABLES
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.system.devices import Devices
from mtl_jax.system.heartbeat import doing
from mtl_jax.tasks import Task

LoadVariables = Callable[[Stage], dict[str, Any]]

_ON_DEVICES = threading.RLock()  # Two calls at once could each hold a device that the other waits for.


@dataclasses.dataclass(eq=False)
class Predictor:
    """Tokenises texts and runs a stage's model on them. Its parameters are loaded when first needed."""

    spec: ModelSpec
    stage: Stage
    load_variables: LoadVariables
    devices: Devices
    # The predictors that are unloaded when this one loads, since an encoder for each task may not fit.
    evicts: list["Predictor"] = dataclasses.field(default_factory=list)
    compiled: bool = False  # Then it stays loaded.
    _loaded: BatchRunner | None = None

    @property
    def tasks(self) -> Mapping[str, Task]:
        return self.spec.tasks

    @property
    def tokenizer(self) -> Tokenizer:
        return self.spec.tokenizer

    def members(self, task: str) -> list["Predictor"]:
        """Returns the predictors that answer the task, as an ensemble does: just this one."""
        return [self]

    def same_inputs(self, tasks: list[Task], examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        """Returns the predictions of tasks with the same inputs, from one pass through what they share.

        Args:
            tasks: Tasks of this stage that agree on whether they read pairs and letter case.
            examples: The inputs by task name, as `as_examples` gives them.
        """
        rows = self.spec.preprocessor.read_each(tasks, examples)
        with _ON_DEVICES, doing("predicting"):
            return self._runner().together(rows)

    def predict_each(self, examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        """Returns each task's predictions on its own examples. Tasks with the same texts share a pass."""
        rows = {name: self._encode(self.spec.tasks[name], examples[name]) for name in examples}
        with _ON_DEVICES, doing("predicting"):
            return self._runner().predict_each(rows)

    def tokenize(self, task: Task, examples: Examples) -> dict[str, np.ndarray]:
        """See `Model.tokenize`."""
        rows = self._encode(task, examples)
        windows, length = int(rows.window_counts.max()), max(1, int(rows.lengths.max()))
        batch = task_batch(task, 0, rows, np.arange(len(rows)), len(rows), windows * length, windows=windows)
        arrays = {name: getattr(batch, name) for name in ("tokens", "mask", "marks")}
        if windows == 1:
            return arrays
        shape = (*batch.mask.shape[:-1], windows, length)
        return {name: np.moveaxis(array.reshape(shape), -2, 1) for name, array in arrays.items()}

    def compile(self, tasks: list[Task]) -> None:
        """Compiles `same_inputs` on these tasks for every shape that their rows can have."""
        self.compiled, preprocessor, pair = True, self.spec.preprocessor, tasks[0].pair
        parses = any(kind_of(task).needs_whole_sentence for task in tasks)
        longest = MAX_PARSED_TOKENS if parses else preprocessor.longest_row(pair)
        sentences = 2 if pair and not preprocessor.joined else 1
        window_length = preprocessor.longest_row(pair) if preprocessor.long_texts == "windows" else None
        with _ON_DEVICES, doing("compiling"):
            self._runner().compile([task.name for task in tasks], longest, sentences, window_length)

    def _encode(self, task: Task, examples: Examples) -> Rows:
        return self.spec.preprocessor.read(task, examples.texts, examples.seconds)

    def _runner(self) -> BatchRunner:
        """Returns the batch runner, after putting the parameters on the devices if they are not there."""
        if self._loaded is None:
            for predictor in self.evicts:
                if not predictor.compiled:
                    predictor._loaded = None
            variables = self.stage.model.for_inference(self.load_variables(self.stage))
            params = self.stage.stack.stack(variables["params"], self.stage.layout.names)
            params, tables = self.devices.replicate((params, variables.get(TABLES, {})))
            self._loaded = BatchRunner(self.stage, params, tables, self.devices, self.spec.preprocessor.limit)
        return self._loaded


def predictors_of(spec: ModelSpec, load_variables: LoadVariables, devices: Devices) -> dict[str, Predictor]:
    """Returns the predictor of each of a spec's tasks. Tasks that one stage serves have the same."""
    by_stage = [Predictor(spec, stage, load_variables, devices) for stage in spec.stages]
    if spec.pretrained:
        for predictor in by_stage:
            predictor.evicts = [sibling for sibling in by_stage if sibling is not predictor]
    return {name: by_stage[spec.stage_of(name).index] for name in spec.tasks}
