"""What all models have in common: the embedding, the heads, and each task's parameters under its name.

A model is written on one task's batch: B rows of L tokens, whose states have W units.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.data.tokens.rows import MARKS
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import kind_of
from mtl_jax.layers.dropout import dropout
from mtl_jax.layers.packing import at_most
from mtl_jax.tasks import Task

EMBEDDING, TASKS, HEAD = "embedding", "tasks", "head"  # Names in the parameters.
TABLES = "tables"  # The collection that may hold `tables()`.

Params = dict[str, Any]
Activations = dict[str, Any]
Layer = TypeVar("Layer", bound=nn.Module)
Value = TypeVar("Value")


class Output(NamedTuple):
    """`activations` holds `words` [B, L, W], `pooled` [B, 2W] unless the task is word-level, and the rest of
    what the model `provides`. Its entry `metrics`, if any, is logged."""

    outputs: Any  # Logits, or whatever else the task's kind gives.
    loss: jax.Array | None  # The task's own, if the batch has labels.
    activations: Activations


class Tasks(Mapping[str, Task]):
    """Tasks by name, in order, with the auxiliary ones last. Unlike a dict, a module can hash it."""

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
    """A subclass gives `width` and `encode`."""

    tasks: Mapping[str, Any]  # By name: a `Task`, or a number of classes.
    vocabulary_size: int
    embedding_size: int = 100
    dropout: float = 0.25
    word_dropout: float = 0.05  # The share of tokens whose whole vector is dropped.
    max_length: int = 512  # Only a model with parameters for each position needs it.

    joins_pairs: ClassVar[bool] = True  # Whether a pair is one sequence [B, L], and not two [B, 2, L].
    # Whether `once` may reuse what it computed. Each class says so itself, since what a subclass hands to its
    # parent's methods may depend on the task.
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
        """Tokens and mask [B, L] give the task's logits: [B, classes], or [B, L, tags] for tagging.

        Regression gives standardised scores [B]. Padding goes on the right, and `mask` marks real tokens.
        `init` makes every task's parameters, and needs no `task`.
        """
        if self.is_initializing():
            for name, own in self.tasks.items():
                self.forward(self.example(own), name)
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
        """The task's mean loss. Labels are classes or standardised scores [B], or tags [B, L]."""
        loss = self.forward(self.batch(tokens, mask, task, marks, labels), task, train).loss
        assert loss is not None
        return loss

    @nn.compact
    def forward(self, batch: Batch, task: str, train: bool = False) -> Output:
        """The name picks the task's parameters. All else that differs by task follows from `batch.task`."""
        own = self.tasks[task]
        vectors = jnp.asarray(self.param(EMBEDDING, _table, (self.vocabulary_size, self.embedding_size)))
        vectors = vectors[batch.tokens]
        shifted = vectors if batch.shift is None else vectors + batch.shift
        with at_most(batch.buckets and batch.buckets.tokens[-1], batch.mask):
            activations = self.encode(shifted, batch, own, train)
        features = self.drop(activations["words" if own.word_level else "pooled"], train)
        outputs, losses = self.head(features, batch, own)
        loss = None if losses is None else (losses * batch.label_weights).sum()
        if batch.teacher is not None:
            loss += (kind_of(own).teacher_losses(outputs, batch) * batch.teacher_weights).sum()
        return Output(outputs, loss, activations | {"vectors": vectors})

    def predict(self, batch: Batch, task: str) -> dict[str, jax.Array]:
        return kind_of(self.tasks[task]).predict(self.forward(batch, task).outputs, batch)

    # What a subclass gives.

    @property
    def width(self) -> int:
        """W"""
        raise NotImplementedError

    def encode(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> Activations:
        """The tokens' vectors [B, L, embedding size] give the activations."""
        raise NotImplementedError

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        """The outputs and, if the batch has labels, each one's loss."""
        kind = kind_of(task)
        outputs = kind.outputs(self.own(task, HEAD, kind.head(task.labels)), features, batch)
        return outputs, None if batch.labels is None else kind.losses(outputs, batch)

    def tables(self) -> dict[str, jax.Array]:
        """Arrays that follow from the parameters and read no text, so that they need computing only once."""
        return {}

    @property
    def provides(self) -> tuple[str, ...]:
        """The further activations and tables that regularisers may read."""
        return ()

    @property
    def training_only(self) -> tuple[str, ...]:
        """Names of parameters, shared or of each task, that prediction does without once it has `tables`."""
        return ()

    @property
    def levels(self) -> dict[str, int]:
        """The place of shared parameters in the hierarchy that JMT holds in place."""
        return {EMBEDDING: 0, "marks": 0}

    @nn.nowrap
    def layers_above(self, path: Sequence[str]) -> int:
        """How many pretrained layers lie above a parameter."""
        return 0

    @nn.nowrap
    def layer_of(self, path: Sequence[str]) -> int | None:
        """For `model.freeze`: a shared parameter's layer from 1, or 0 below the first. None if above all."""
        return self.levels.get(path[0])

    # What a subclass may call.

    @property
    def main_tasks(self) -> list[Task]:
        return [task for task in self.tasks.values() if not task.auxiliary]

    @nn.nowrap
    def own(self, task: Task, name: str, layer: Layer) -> Layer:
        """`layer`, with its parameters under `tasks/TASK/name`."""
        return layer.clone(parent=self._scope_of(task).push(name, reuse=True), name=name)

    @nn.nowrap
    def own_param(self, task: Task, name: str, init: Callable[..., Any], *arguments: Any) -> Any:
        """As `param`, under `tasks/TASK/name`."""
        return self._scope_of(task).param(name, init, *arguments)

    @nn.nowrap
    def stacked(self, tasks: Sequence[Task], name: str, init: Callable[[jax.Array], Any]) -> Any:
        """Each task's `tasks/TASK/name` on a leading axis. This is how one task reads the others'."""
        scopes = [self._scope_of(task) for task in tasks]
        if not scopes[0].has_variable("params", name):
            stack = jax.vmap(init)(jax.random.split(self.make_rng("params"), len(tasks)))
            for row, scope in enumerate(scopes):
                scope.put_variable("params", name, jax.tree.map(lambda leaf, row=row: leaf[row], stack))
        return jax.tree.map(lambda *rows: jnp.stack(rows), *(s.get_variable("params", name) for s in scopes))

    @nn.nowrap
    def for_each(
        self, tasks: Sequence[Task], name: str, layer: nn.Module, *inputs: Any, in_axes: int | None = None
    ) -> Any:
        """Each task's own copy of `layer` on the inputs, as one batched computation: [tasks, ...].

        With `in_axes=0` the inputs have that axis too. Inside, it has the name `name`.
        """
        layer, skipped = layer.clone(parent=None), int(in_axes is not None)
        shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[skipped:], array.dtype), inputs)

        def apply(params: Params, key: jax.Array | None, inputs: tuple[Any, ...]) -> Any:
            return layer.apply({"params": params}, *inputs, rngs={} if key is None else {"dropout": key})

        def init(key: jax.Array) -> Params:
            return layer.lazy_init({"params": key, "dropout": key}, *shapes)["params"]

        keys = jax.random.split(self.make_rng("dropout"), len(tasks)) if self.has_rng("dropout") else None
        return jax.vmap(apply, (0, 0, in_axes), axis_name=name)(self.stacked(tasks, name, init), keys, inputs)

    @nn.nowrap
    def once(self, batch: Batch, name: str, compute: Callable[[], Value]) -> Value:
        """`compute()`, which must not depend on the task. Tasks of any kind reuse it on joint rows."""
        if batch.shared is None:
            return compute()
        if name not in batch.shared:
            batch.shared[name] = compute()
        return batch.shared[name]

    @nn.nowrap
    def drop(self, values: jax.Array, train: bool) -> jax.Array:
        return dropout(values, self.dropout, self.make_rng("dropout") if train and self.dropout else None)

    @nn.nowrap
    def add_marks(self, vectors: jax.Array, batch: Batch, task: Task, train: bool) -> jax.Array:
        """The vectors with dropout, and with a vector for letter case and for a pair's second text."""
        if train and self.dropout:
            vectors = dropout(vectors, self.word_dropout, self.make_rng("dropout"), shared_axes=(-1,))
        if task.cased or (task.pair and self.joins_pairs):
            layer = nn.Dense(
                self.embedding_size, False, kernel_init=nn.initializers.normal(0.1), name="marks"
            )
            vectors += layer(jax.nn.one_hot(batch.marks - 1, MARKS - 1))
        return self.drop(vectors, train)

    # Inputs.

    @nn.nowrap
    def batch(self, tokens: Any, mask: Any, task: str | None, marks: Any = None, labels: Any = None) -> Batch:
        """For `forward`, from plain arrays. Every token counts as a word, and an empty row as padding."""
        if task is None or task not in self.tasks:
            raise UserError(
                f"Give `task` one of this model's, not {task!r}. {suggest(str(task), self.tasks)}"
            )
        own, mask = self.tasks[task], jnp.asarray(mask, bool)
        apart = own.pair and not self.joins_pairs
        if mask.shape != tokens.shape or mask.ndim != 2 + apart:
            raise UserError(
                f"{task} takes tokens and a mask of the shape [batch, {'2, ' * apart}length], not "
                f"{tokens.shape} and {mask.shape}."
            )
        real = mask.any(tuple(range(1, mask.ndim)))
        rows, words = (present / jnp.maximum(present.sum(), 1) for present in (real, mask))
        marks = jnp.zeros(mask.shape, jnp.int32) if marks is None else marks
        starts, weights = (mask, words) if own.word_level else (None, rows)
        return Batch(list(self.tasks).index(own.name), tokens, marks, mask, rows, starts, labels, weights)

    @nn.nowrap
    def example(self, task: Task) -> Batch:
        """A row of one token, which is enough to make the task's parameters."""
        tokens = jnp.zeros((1, 2, 1) if task.pair and not self.joins_pairs else (1, 1), jnp.int32)
        return self.batch(tokens, tokens == 0, task.name)

    @nn.nowrap
    def for_inference(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """`variables` with the tables, and without the parameters that only they need."""

        def kept(params: Params) -> Params:
            return {name: value for name, value in params.items() if name not in self.training_only}

        if not self.training_only or TABLES in variables:
            return dict(variables)
        params = kept(variables["params"])
        params[TASKS] = {name: kept(own) for name, own in params.get(TASKS, {}).items()}
        tables = _tables(self, variables) if type(self).tables is not MultiTaskModel.tables else {}
        return {"params": params} | ({TABLES: tables} if tables else {})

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


_table = nn.initializers.normal(0.3)
_tables = jax.jit(lambda model, variables: model.apply(variables, method="tables"), static_argnums=0)
