"""The base class of all models, which holds the embedding, the heads and each task's parameters.

A model is written for one task's batch. Shapes: B rows of L tokens, whose states have the width W.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches.padding import Batch, Window
from mtl_jax.data.tokens.marks import MARKS, SHAPE_SIZES
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import LABELS
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.packing import at_most
from mtl_jax.layers.shapes import ShapeEmbedding
from mtl_jax.models.windows import end_to_end, mean_max_of_windows, read_windows
from mtl_jax.tasks import Task

EMBEDDING, TASKS, HEAD = "embedding", "tasks", "head"  # Keys of the parameter tree.
TABLES = "tables"  # The variable collection that may hold the result of `tables()`.

Params = dict[str, Any]
Activations = dict[str, Any]
Layer = TypeVar("Layer", bound=nn.Module)
Value = TypeVar("Value")


class Output(NamedTuple):
    """The result of a forward pass on one task's batch.

    `activations` holds `vectors` [B, L, embedding size], `words` [B, L, W], `pooled` [B, 2W] unless the task
    is word-level, and whatever else the model `provides`. Its entry `metrics`, if any, is logged.
    """

    outputs: Any  # Logits, or whatever else the task's kind gives.
    loss: jax.Array | None  # The task's loss, or None if the batch has no labels.
    activations: Activations


class Tasks(Mapping[str, Task]):
    """A hashable, ordered mapping from name to task, with the auxiliary tasks last."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = {task.name: task for task in sorted(tasks, key=lambda task: task.level)}
        self._hash = hash(tuple(self._tasks.values()))

    def __getitem__(self, name: str) -> Task:
        return self._tasks[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tasks) and list(self.values()) == list(other.values())

    def __repr__(self) -> str:
        return repr({name: task.kind for name, task in self.items()})


class MultiTaskModel(nn.Module):
    """A Flax module that embeds tokens, encodes them, and applies one task's head.

    A subclass implements `width` and `encode`. Parameters that it makes in the usual way are shared by all
    tasks, and those that it makes with `own` belong to one.

    `forward` is the one pass. The trainer calls it and `predict` on a `Batch`, and `__call__` and `loss` wrap
    it for plain arrays.

    Attributes:
        tasks: Each task by name, as a `Task` or as a number of classes.
        vocabulary_size: The number of rows of the embedding table.
        embedding_size: The width of the embedding table.
        dropout: The dropout rate in training.
        word_dropout: The share of tokens whose whole vector is dropped in training.
        max_length: The number of positions, for a model that has parameters for each.
        word_shapes: Whether a tagger reads the shapes and affixes in its words' marks.
    """

    tasks: Mapping[str, Any]
    vocabulary_size: int
    embedding_size: int = 100
    dropout: float = 0.25
    word_dropout: float = 0.05
    max_length: int = 512
    word_shapes: bool = False

    joins_pairs: ClassVar[bool] = True  # Whether a pair is one sequence [B, L], and not two [B, 2, L].
    # Whether `once` may cache a result for all tasks that label the same rows. This is not inherited, since
    # what a subclass hands to its parent's methods may depend on the task.
    reuses_passes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.tasks, Tasks):
            self.tasks = Tasks(_as_task(name, task) for name, task in self.tasks.items())
        super().__post_init__()

    def __call__(
        self,
        tokens: jax.Array,
        mask: jax.Array,
        task: str | None = None,
        *,
        marks: jax.Array | None = None,
        train: bool = False,
    ) -> Any:
        """Returns one task's logits.

        Args:
            tokens: Token ids [B, L], padded on the right. Long texts may come as [B, windows, L].
            mask: [B, L], true at real tokens.
            task: The task's name. `init` needs none, and makes the parameters of every task.
            marks: [B, L], which tell letter case and a pair's second text. By default all are 0.
            train: Whether to apply dropout, which needs the random stream `dropout`.

        Returns:
            Logits [B, classes], logits [B, L, tags] for tagging, or standardised scores [B] for regression.
        """
        if self.is_initializing():
            for name, spec in self.tasks.items():
                self.forward(self.example(spec), name)
            if task is None:
                return None
        return self.forward(self.batch(tokens, mask, task, marks), str(task), train).outputs

    def loss(
        self,
        tokens: jax.Array,
        mask: jax.Array,
        labels: jax.Array,
        task: str,
        *,
        marks: jax.Array | None = None,
        train: bool = False,
    ) -> jax.Array:
        """Returns one task's mean loss.

        `labels` are classes [B], standardised scores [B] or tags [B, L]. The other arguments are those of
        `__call__`.
        """
        loss = self.forward(self.batch(tokens, mask, task, marks, labels), task, train).loss
        assert loss is not None
        return loss

    @nn.compact
    def forward(self, batch: Batch, task: str, train: bool = False) -> Output:
        """Runs the model on one task's batch, and returns its outputs, loss and activations.

        Args:
            batch: B rows of L tokens. With labels, the output has a loss.
            task: The name that selects the task's parameters. Tasks of one kind share a compiled step, so
                anything else that differs between them must be looked up by the task index `batch.task`.
            train: Whether to apply dropout, which needs the random stream `dropout`.

        Example:
            model.apply(variables, model.batch(tokens, mask, "books"), "books", method="forward").outputs
        """
        spec = self.tasks[task]
        if batch.window:
            activations = self._encode_windows(batch, task, train)
        else:
            vectors = jnp.asarray(
                self.param(EMBEDDING, _init_embedding, (self.vocabulary_size, self.embedding_size))
            )
            vectors = vectors[batch.tokens]
            shifted = vectors if batch.shift is None else vectors + batch.shift
            with at_most(batch.buckets.tokens[-1] if batch.buckets else None, batch.mask):
                activations = self.encode(shifted, batch, spec, train) | {"vectors": vectors}
        features = self.drop(activations["pooled" if spec.pools else "words"], train)
        outputs, losses = self.head(features, batch, spec)
        if losses is None or batch.label_weights is None:
            return Output(outputs, None, activations)
        loss = (losses * batch.label_weights).sum()
        if batch.teacher_weights is not None:
            loss += (kind_of(spec).teacher_losses(outputs, batch) * batch.teacher_weights).sum()
        return Output(outputs, loss, activations)

    def predict(self, batch: Batch, task: str) -> dict[str, jax.Array]:
        """Returns the arrays from which the task's kind decodes its answers."""
        return kind_of(self.tasks[task]).predict(self.forward(batch, task).outputs, batch)

    # What a subclass implements or overrides.

    @property
    def width(self) -> int:
        """W, the width of a token's state."""
        raise NotImplementedError

    def encode(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> Activations:
        """Encodes the tokens' vectors [B, L, embedding size] into the activations that `Output` lists."""
        raise NotImplementedError

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        """Applies the task's head, and returns its outputs and each label's loss, or None without labels."""
        kind = kind_of(task)
        layer = kind.head(task.labels)
        if task.shared_head and self.scope:
            layer = layer.clone(parent=self.scope.push(task.shared_head, reuse=True), name=task.shared_head)
        else:
            layer = self.own(task, HEAD, layer)
        outputs = kind.outputs(layer, features, batch)
        return outputs, None if batch.labels is None else kind.losses(outputs, batch)

    @nn.nowrap
    def pool_windows(self, pooled: jax.Array, shares: jax.Array, task: Task) -> jax.Array:
        """Returns long texts' `pooled` [B, 2W], from that of n windows [n, B, 2W] and their shares [n, B]."""
        return mean_max_of_windows(pooled, shares)

    def tables(self) -> dict[str, jax.Array]:
        """Returns the arrays that depend on the parameters alone, which a step or export computes once."""
        return {}

    @property
    def provides(self) -> tuple[str, ...]:
        """The names of the further activations and tables that regularisers may read."""
        return ()

    @property
    def training_only(self) -> tuple[str, ...]:
        """The names of the parameters, shared or per task, that `for_inference` leaves out."""
        return ()

    @property
    def levels(self) -> dict[str, int]:
        """The level of each shared parameter in JMT's hierarchy, where the embedding is at 0."""
        return {EMBEDDING: 0, "marks": 0, "shapes": 0}

    @nn.nowrap
    def layers_above(self, path: Sequence[str]) -> int:
        """Returns the number of pretrained layers above the parameter at `path`, for layer-wise decay."""
        return 0

    @nn.nowrap
    def layer_of(self, path: Sequence[str]) -> int | None:
        """Returns the layer of the shared parameter at `path`, for `model.freeze`.

        Layers count from 1. The result is 0 below the first layer, and None above the last.
        """
        return self.levels.get(path[0])

    # What a subclass may call.

    @property
    def main_tasks(self) -> list[Task]:
        """The tasks that are not auxiliary, in the order of their indices."""
        return [task for task in self.tasks.values() if not task.auxiliary]

    @nn.nowrap
    def own(self, task: Task, name: str, layer: Layer) -> Layer:
        """Returns a copy of `layer` whose parameters belong to `task`, under `tasks/TASK/name`.

        For example, `self.own(task, "adapter", nn.Dense(8))(hidden)` applies the task's adapter.
        """
        return layer.clone(parent=self._scope_of(task).push(name, reuse=True), name=name)

    @nn.nowrap
    def own_param(self, task: Task, name: str, init: Callable[..., Any], *arguments: Any) -> Any:
        """Declares a parameter as `nn.Module.param` does, but under `tasks/TASK/name`."""
        return self._scope_of(task).param(name, init, *arguments)

    @nn.nowrap
    def stacked(self, tasks: Sequence[Task], name: str, init: Callable[[jax.Array], Any]) -> Any:
        """Returns the parameters `tasks/TASK/name` of all `tasks`, stacked on a leading axis.

        This is how one task reads another's parameters. `init(key)` makes those of one task.
        """
        scopes = [self._scope_of(task) for task in tasks]
        if not scopes[0].has_variable("params", name):
            stack = jax.vmap(init)(jax.random.split(self.make_rng("params"), len(tasks)))
            for row, scope in enumerate(scopes):
                scope.put_variable("params", name, jax.tree.map(lambda leaf, row=row: leaf[row], stack))
        by_task = [scope.get_variable("params", name) for scope in scopes]
        return jax.tree.map(lambda *rows: jnp.stack(rows), *by_task)

    @nn.nowrap
    def for_each(
        self, tasks: Sequence[Task], name: str, layer: nn.Module, *inputs: Any, in_axes: int | None = None
    ) -> Any:
        """Applies each task's copy of `layer` to the inputs, as one batched computation.

        Args:
            tasks: The tasks whose copies run.
            name: The key of each copy's parameters under `tasks/TASK`, and the name of the mapped axis.
            layer: The module to copy.
            *inputs: Its arguments.
            in_axes: None gives every copy the same inputs. With 0 they have a leading axis of tasks.

        Returns:
            The layer's outputs, with a leading axis of tasks.
        """
        layer, task_axes = layer.clone(parent=None), int(in_axes is not None)
        shapes = jax.tree.map(
            lambda array: jax.ShapeDtypeStruct(array.shape[task_axes:], array.dtype), inputs
        )

        def apply(params: Params, key: jax.Array | None, inputs: tuple[Any, ...]) -> Any:
            return layer.apply({"params": params}, *inputs, rngs={} if key is None else {"dropout": key})

        def init(key: jax.Array) -> Params:
            return layer.lazy_init({"params": key, "dropout": key}, *shapes)["params"]

        keys = jax.random.split(self.make_rng("dropout"), len(tasks)) if self.has_rng("dropout") else None
        return jax.vmap(apply, (0, 0, in_axes), axis_name=name)(self.stacked(tasks, name, init), keys, inputs)

    @nn.nowrap
    def once(self, batch: Batch, name: str, compute: Callable[[], Value]) -> Value:
        """Returns `compute()`, cached under `name` for all tasks that label the same rows.

        The result must not depend on the task.
        """
        if batch.shared is None:
            return compute()
        if name not in batch.shared:
            batch.shared[name] = compute()
        return batch.shared[name]

    @nn.nowrap
    def drop(self, values: jax.Array, train: bool) -> jax.Array:
        """Applies dropout at the model's rate, if `train` is set."""
        return dropout(values, self.dropout, self.make_rng("dropout") if train and self.dropout else None)

    @nn.nowrap
    def add_marks(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> jax.Array:
        """Adds embeddings of the marks to the vectors, and applies dropout."""
        if train and self.dropout:
            vectors = dropout(vectors, self.word_dropout, self.make_rng("dropout"), shared_axes=(-1,))
        if task.cased or (task.pair and self.joins_pairs):
            layer = nn.Dense(
                self.embedding_size, False, kernel_init=nn.initializers.normal(0.1), name="marks"
            )
            vectors += layer(jax.nn.one_hot(batch.marks % MARKS - 1, MARKS - 1))
        if task.cased and self.word_shapes:
            vectors += ShapeEmbedding(SHAPE_SIZES, self.embedding_size, name="shapes")(batch.marks // MARKS)
        return self.drop(vectors, train)

    # Inputs.

    @nn.nowrap
    def batch(self, tokens: Any, mask: Any, task: str | None, marks: Any = None, labels: Any = None) -> Batch:
        """Builds the `Batch` that `forward` takes from the arrays that `__call__` and `loss` take.

        Every token counts as a word, and a row without tokens as padding.
        """
        if task is None or task not in self.tasks:
            raise UserError(
                f"Give `task` one of this model's, not {task!r}. {suggest(str(task), self.tasks)}"
            )
        spec, mask = self.tasks[task], jnp.asarray(mask, bool)
        axes = ("batch", "2", "length") if spec.pair and not self.joins_pairs else ("batch", "length")
        in_windows = mask.ndim == len(axes) + 1 and not spec.word_level
        if mask.shape != tokens.shape or not (mask.ndim == len(axes) or in_windows):
            raise UserError(
                f"{task} takes tokens and a mask of the shape [{', '.join(axes)}], not "
                f"{tokens.shape} and {mask.shape}."
            )
        marks = jnp.zeros(mask.shape, jnp.int32) if marks is None else marks
        window = Window(mask.shape[-1]) if in_windows else None
        if window:
            tokens, marks, mask = map(end_to_end, (tokens, marks, mask))
        real = mask.any(tuple(range(1, mask.ndim)))
        rows, words = (present / jnp.maximum(present.sum(), 1) for present in (real, mask))
        starts, weights = (mask, words) if spec.word_level else (None, rows)
        index: Any = list(self.tasks).index(task)
        targets = None if labels is None else {LABELS: labels}
        return Batch(index, tokens, marks, mask, rows, starts, targets, weights, window=window)

    @nn.nowrap
    def example(self, task: Task) -> Batch:
        """Returns a batch of one token, which is enough to initialise the task's parameters."""
        tokens = jnp.zeros((1, 2, 1) if task.pair and not self.joins_pairs else (1, 1), jnp.int32)
        return self.batch(tokens, tokens == 0, task.name)

    @nn.nowrap
    def for_inference(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `variables` with the `tables` computed, and without the `training_only` parameters."""

        def kept(params: Params) -> Params:
            return {name: value for name, value in params.items() if name not in self.training_only}

        if not self.training_only or TABLES in variables:
            return dict(variables)
        params = kept(variables["params"])
        params[TASKS] = {name: kept(task_params) for name, task_params in params.get(TASKS, {}).items()}
        tables = _tables(self, variables) if type(self).tables is not MultiTaskModel.tables else {}
        return {"params": params} | ({TABLES: tables} if tables else {})

    @nn.nowrap
    def _encode_windows(self, batch: Batch, task: str, train: bool) -> Activations:
        """Runs `forward` on each window of long texts, and returns the activations of the whole texts."""
        (model, variables), tables = self.unbind(), self.tables()
        key = self.make_rng("dropout") if self.has_rng("dropout") else None

        def read(window: Batch, number: jax.Array) -> Activations:
            rngs: Any = {} if key is None else {"dropout": fold(key, number)}
            output: Any = model.apply(
                variables, window, task, train, method=MultiTaskModel.forward, rngs=rngs
            )
            return {name: value for name, value in output.activations.items() if name not in tables}

        pool = functools.partial(self.pool_windows, task=self.tasks[task])
        return read_windows(read, pool, batch) | tables

    @nn.nowrap
    def _scope_of(self, task: Task) -> Any:
        assert self.scope is not None
        return self.scope.push(TASKS, reuse=True).push(task.name, reuse=True)


def _as_task(name: str, task: Any) -> Task:
    if isinstance(task, Task):
        return dataclasses.replace(task, name=name)
    if not hasattr(task, "__index__") or task < 2:
        raise UserError(f"tasks[{name!r}] must be a Task or a number of classes from 2 up, not {task!r}.")
    return Task(name, "classification", labels=tuple(map(str, range(task))))


_init_embedding = nn.initializers.normal(0.3)
_tables = jax.jit(lambda model, variables: model.apply(variables, method="tables"), static_argnums=0)
