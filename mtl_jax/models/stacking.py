"""Stacks the parameters of tasks of one kind, so that they share one compiled step.

A model keeps each task's parameters under the task's name, and knows nothing of this file. The terms here:

- A group is the tasks whose parameters are stacked. K of them are in a step.
- A task's index is its position among all of the model's tasks, as in `batch.task`.
- A task's row is its position in its group, and so on the leading axis of the group's stacks.
- `StackedParams` is a flat dict of subtrees. A key names a shared one, such as `shared_1`, or the stack of
  one entry of all of a group's tasks, such as `tasks/0/head`, where 0 is the group's first task index.
- A stack is private if each task reads only its own row. Heads are; towers under the gate are not.

To run a task, its rows are put under the name of the group's task with the most labels.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group, Layout
from mtl_jax.kinds import kind_of
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.layers.pooling import EXCLUDED
from mtl_jax.models.base import EMBEDDING, HEAD, TABLES, TASKS, MultiTaskModel, Params
from mtl_jax.tasks import Task

StackedParams = dict[str, Any]
Apply = Callable[..., Any]  # `apply(method, batch, *arguments, key=None)` runs the model on one task.


@dataclasses.dataclass(frozen=True)
class TaskStack:
    """Converts a model's parameters to and from stacks, and runs the model on a group's tasks."""

    model: MultiTaskModel  # Its tasks are named by their indices, so that equal models compile once.
    groups: tuple[Group, ...]

    @classmethod
    def of(cls, model: MultiTaskModel, layout: Layout) -> "TaskStack":
        """Returns the stack of a model whose tasks are ordered and grouped as `layout` says."""
        alone = len(layout.main) == 1
        tasks = {
            str(index): _anonymous(model.tasks[name], str(index), alone)
            for index, name in enumerate(layout.names)
        }
        return cls(model.clone(tasks=tasks), layout.groups)

    @property
    def main_groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self.groups if not group.level)

    @property
    def main_tasks(self) -> int:
        """The number of tasks that are not auxiliary."""
        return sum(group.size for group in self.main_groups)

    # These convert any tree with the structure of the parameters, such as Adam's moments.

    def stack(self, params: Params, names: Sequence[str]) -> StackedParams:
        """Returns a model's `params` with each group's stacked. `names` lists the tasks by index."""
        stacked = {name: value for name, value in params.items() if name != TASKS}
        for group in self.groups:
            rows = [params.get(TASKS, {}).get(names[index], {}) for index in group.indices]
            for entry in rows[0]:
                width = max(group.classes) if _is_padded(group, entry) else None
                join = functools.partial(_stack_rows, width)
                stacked[_stack_name(group, entry)] = jax.tree.map(join, *(row[entry] for row in rows))
        return stacked

    def unstack(self, stacked: StackedParams, names: Sequence[str]) -> Params:
        """Returns the parameters as the model takes them, with each task's under its name in `names`."""
        params = {name: value for name, value in stacked.items() if self.group_of(name) is None}
        for name, value in stacked.items():
            if group := self.group_of(name):
                entry, rows = entry_of(name), _split_rows(value, group.size)
                for index, classes, row in zip(group.indices, group.classes, rows, strict=True):
                    if _is_padded(group, entry):
                        row = jax.tree.map(functools.partial(_unpad, classes), row)
                    params.setdefault(TASKS, {}).setdefault(names[index], {})[entry] = row
        return params

    def group_of(self, name: str) -> Group | None:
        """Returns the group whose stack has this name, or None for a shared parameter."""
        return next((group for group in self.groups if name.startswith(_stack_name(group, ""))), None)

    # What each group reads. Flax makes only the parameters that a call uses, so `init` shows it.

    def params_read(self, group: Group) -> dict[str, bool]:
        """Returns the names of what the group's batches read, and whether a task reads only its row of it."""
        return _params_read(self, group)

    def read_by_row(self, group: Group) -> list[str]:
        """Returns the names of the stacks of which each of the group's tasks reads only its row."""
        return [name for name, by_row in self.params_read(group).items() if by_row]

    def is_private(self, name: str) -> bool:
        """Returns whether `name` is a stack of which no task, in any group, reads another's row."""
        by_row = [read[name] for read in map(self.params_read, self.groups) if name in read]
        return bool(by_row) and all(by_row)

    def rows(self, group: Group, indices: jax.Array) -> jax.Array:
        """Returns the rows, in the group's stacks, of the tasks with these indices."""
        table = np.zeros(max(group.indices) + 1, np.int32)
        table[list(group.indices)] = np.arange(group.size)
        return jnp.asarray(table)[indices]

    def init(self, key: jax.Array, given: StackedParams) -> StackedParams:
        """Returns random parameters, except for those that are `given`, such as the embedding."""
        params: StackedParams = {}
        for number, group in enumerate(self.groups):
            init, group_key = _initialiser(self, group), jax.random.fold_in(key, number)
            of_group = init(group_key)
            of_tasks = jax.vmap(init)(jax.random.split(group_key, group.size)).get(TASKS, {})
            for name, by_row in self.params_read(group).items():
                entry, owner = entry_of(name), self.group_of(name)
                if by_row:
                    value = of_tasks[_widest(group)][entry]
                    if _is_padded(group, entry):
                        value = jax.tree.map(functools.partial(_zero_padding, group), value)
                elif owner:
                    rows = (of_group[TASKS][str(index)][entry] for index in owner.indices)
                    value = jax.tree.map(lambda *rows: jnp.stack(rows), *rows)
                else:
                    value = of_group[name]
                params.setdefault(name, value)
        return params | given

    # Running the model.

    def tables(self, params: StackedParams) -> dict[str, jax.Array]:
        """Returns the model's `tables`, which depend on no private stack."""
        if type(self.model).tables is MultiTaskModel.tables:
            return {}
        alone = len(self.model.tasks) == 1  # Then no other task reads a row, and every stack looks private.
        shared = {name: value for name, value in params.items() if alone or not self.is_private(name)}
        return self.model.apply({"params": self.unstack(shared, list(self.model.tasks))}, method="tables")  # type: ignore[return-value]

    def select_tasks(self, params: StackedParams, group: Group, indices: jax.Array) -> StackedParams:
        """Returns `params` with the stacks that are `read_by_row` cut down to the K tasks in `indices`."""
        rows = self.rows(group, indices)
        stacks = {name: params[name] for name in self.read_by_row(group) if name in params}
        return params | jax.tree.map(lambda stack: jnp.asarray(stack)[rows], stacks)

    def map_tasks(
        self,
        function: Callable[[Apply, Batch], Any],
        params: StackedParams,
        tables: Mapping[str, jax.Array],
        group: Group,
        batch: Batch,
    ) -> Any:
        """Runs `function(apply, batch)` for K tasks of a group at once. Training and prediction both use it.

        Args:
            function: Gets one task's batch, and an `apply` that runs the model with that task's parameters.
            params: The parameters, with K rows in the stacks that are `read_by_row`. See `select_tasks`.
            tables: The result of `tables`.
            group: The tasks' group.
            batch: The tasks' batches, stacked to [K, B, ...].

        Returns:
            The function's results, stacked to [K, ...].

        Example:
            stack.map_tasks(lambda apply, batch: apply("forward", batch).loss, params, tables, group, batch)
        """
        read = {name: params[name] for name in self.params_read(group) if name in params}
        stacks = {entry_of(name): read.pop(name) for name in self.read_by_row(group) if name in read}
        shared, task = self.unstack(read, list(self.model.tasks)), _widest(group)
        model = self.model.clone(vocabulary_size=len(shared[EMBEDDING]))  # A step may bring only some rows.

        def of_task(task_params: Params, batch: Batch) -> Any:
            if HEAD in task_params and _is_padded(group, HEAD):
                task_params = task_params | {
                    HEAD: self._exclude_padding(task_params[HEAD], group, batch.task)
                }
            tasks = shared.get(TASKS, {})
            all_params = shared | {TASKS: tasks | {task: tasks.get(task, {}) | task_params}}

            def apply(method: str, batch: Batch, *arguments: Any, key: jax.Array | None = None) -> Any:
                variables = {"params": all_params, TABLES: tables}
                rngs = {} if key is None else {"dropout": key}
                return model.apply(variables, batch, task, *arguments, method=method, rngs=rngs)

            return function(apply, batch)

        if len(batch.task) > 1:
            return jax.vmap(of_task)(stacks, batch)
        # One task goes without `vmap`, since tracing a batched scan takes several times as long.
        outputs = of_task(*jax.tree.map(lambda rows: rows[0], (stacks, batch)))
        return jax.tree.map(lambda array: array[None], outputs)

    def split_private(self, params: StackedParams) -> tuple[StackedParams, StackedParams]:
        """Returns the parameters that several tasks read, and those of which each task reads its own row."""
        private = {name: value for name, value in params.items() if self.is_private(name)}
        return {name: value for name, value in params.items() if name not in private}, private

    def _exclude_padding(self, head: Params, group: Group, index: jax.Array) -> Params:
        """Returns a task's head, in which the classes that only pad it get no probability."""
        real = jnp.arange(max(group.classes)) < jnp.array(group.classes)[self.rows(group, index)]
        return head | {"bias": jnp.where(real, head["bias"], EXCLUDED)}


def entry_of(name: str) -> str:
    """Returns the last part of a stacked parameter's name, such as `head` for `tasks/0/head`."""
    return name.rpartition("/")[2]


def _stack_name(group: Group, entry: str) -> str:
    return f"{TASKS}/{group.indices[0]}/{entry}"


def _is_padded(group: Group, entry: str) -> bool:
    return entry == HEAD and min(group.classes) < max(group.classes)


def _widest(group: Group) -> str:
    """Returns the name of the group's task with the most labels, which stands in for all of them."""
    return str(group.indices[int(np.argmax(group.classes))])


def _anonymous(task: Task, name: str, alone: bool) -> Task:
    """Returns a task with only the fields that a model reads.

    Its range matters only beside other tasks, to mechanism C.
    """
    labels = tuple(map(str, range(len(task.labels)))) if kind_of(task).pads else task.labels
    ranges = {} if alone else {key: getattr(task, key) for key in ("mean", "std", "low", "high")}
    kept = {
        key: getattr(task, key) for key in ("level", "options", "as_words", "shared_head", "pretrained_head")
    }
    return Task(name, task.kind, task.pair, labels, **kept, **ranges)


@functools.lru_cache(maxsize=64)
def _initialiser(stack: TaskStack, group: Group) -> Any:
    """Returns a function from a key to the parameters that the group's widest task reads."""
    model, task = stack.model, _widest(group)
    batch = jax.eval_shape(lambda: model.example(model.tasks[task]))
    # Without the sharding of the devices that ask first, since this function is cached.
    batch = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), batch)
    return jax.jit(lambda key: model.lazy_init(key, batch, task, method=type(model).forward)["params"])


@functools.lru_cache(maxsize=64)
def _params_read(stack: TaskStack, group: Group) -> dict[str, bool]:
    params = dict(jax.eval_shape(_initialiser(stack, group), jax.eval_shape(lambda: hashed_key(0))))
    tasks = params.pop(TASKS, {})
    of_others = {entry for name, entries in tasks.items() if name != _widest(group) for entry in entries}
    return dict.fromkeys(params, False) | {
        _stack_name(owner, entry): entry not in of_others
        for owner in stack.groups
        for entry in tasks.get(_widest(owner), ())
    }


def _stack_rows(width: int | None, *rows: Any) -> Any:
    numpy: Any = jnp if isinstance(rows[0], jax.Array) else np
    if width and rows[0].ndim:
        rows = tuple(numpy.pad(row, [(0, 0)] * (row.ndim - 1) + [(0, width - row.shape[-1])]) for row in rows)
    return numpy.stack(rows)


def _split_rows(stack: Any, count: int) -> list[Any]:
    """Returns a stack's rows. It uses `unstack`, since the gradient of indexing sums padded copies."""
    leaves, structure = jax.tree.flatten(stack)
    columns = [
        jnp.unstack(leaf) if isinstance(leaf, jax.Array) else [leaf[row, ...] for row in range(len(leaf))]
        for leaf in leaves
    ]
    return [jax.tree.unflatten(structure, [column[row] for column in columns]) for row in range(count)]


def _unpad(width: int, row: Any) -> Any:
    return row[..., :width] if row.ndim else row


def _zero_padding(group: Group, stack: jax.Array) -> jax.Array:
    real = np.arange(max(group.classes))[None] < np.array(group.classes)[:, None]
    return jnp.where(np.expand_dims(real, tuple(range(1, stack.ndim - 1))), stack, 0)
