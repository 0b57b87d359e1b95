"""Lets tasks of one kind share a compiled step, without the model knowing.

A model keeps each task's parameters under its name. Here those of a group are stacked. To run a task, its
row is put under the name of the group's widest task, and the model is told its real place by `batch.task`.

Stacked parameters are one flat dict of units. A unit is a shared entry, such as `shared_1`, or one entry of
all of a group's tasks, such as `tasks/0/head`. K is the number of a group's tasks in a step.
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
Apply = Callable[..., Any]  # (method, batch, *arguments, key=None): a method of the model, on one task.


@dataclasses.dataclass(frozen=True)
class TaskStack:
    model: MultiTaskModel  # Its tasks are named by their places, so that equal models compile once.
    groups: tuple[Group, ...]

    @classmethod
    def of(cls, model: MultiTaskModel, layout: Layout) -> "TaskStack":
        alone = len(layout.main) == 1
        tasks = {
            str(at): _anonymous(model.tasks[name], str(at), alone) for at, name in enumerate(layout.names)
        }
        return cls(model.clone(tasks=tasks), layout.groups)

    @property
    def main_groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self.groups if not group.level)

    @property
    def main_tasks(self) -> int:
        return sum(group.size for group in self.main_groups)

    # Between names and rows. Anything of the same form as the parameters will do, such as Adam's moments.

    def stack(self, params: Params, names: Sequence[str]) -> StackedParams:
        """`names` are the tasks', in the model's order."""
        units = {name: value for name, value in params.items() if name != TASKS}
        for group in self.groups:
            rows = [params.get(TASKS, {}).get(names[place], {}) for place in group.places]
            for entry in rows[0]:
                width = max(group.classes) if self._is_padded(group, entry) else None
                join = functools.partial(_stack_rows, width)
                units[_unit(group, entry)] = jax.tree.map(join, *(row[entry] for row in rows))
        return units

    def unstack(self, units: StackedParams, names: Sequence[str]) -> Params:
        params = {name: value for name, value in units.items() if self.group_of(name) is None}
        for name, value in units.items():
            if group := self.group_of(name):
                for place, classes, row in zip(
                    group.places, group.classes, _split_rows(value, group.size), strict=True
                ):
                    if self._is_padded(group, entry_of(name)):
                        row = jax.tree.map(functools.partial(_unpad, classes), row)
                    params.setdefault(TASKS, {}).setdefault(names[place], {})[entry_of(name)] = row
        return params

    def group_of(self, unit: str) -> Group | None:
        """None for a shared unit."""
        return next((group for group in self.groups if unit.startswith(_unit(group, ""))), None)

    # What each group reads. Flax makes only the parameters that a call uses, so `init` shows it.

    def params_read(self, group: Group) -> dict[str, bool]:
        """The units that the group's batches read, and for each whether a task reads only its own row."""
        return _params_read(self, group)

    def is_private(self, unit: str) -> bool:
        """Whether no task reads another's row of it."""
        found = [self.params_read(group)[unit] for group in self.groups if unit in self.params_read(group)]
        return bool(found) and all(found)

    def rows(self, group: Group, places: jax.Array) -> jax.Array:
        """The rows of the tasks at these places."""
        table = np.zeros(max(group.places) + 1, np.int32)
        table[list(group.places)] = np.arange(group.size)
        return jnp.asarray(table)[places]

    def init(self, key: jax.Array, given: StackedParams) -> StackedParams:
        """`given` holds the embedding table, and any pretrained encoder."""
        units: StackedParams = {}
        for number, group in enumerate(self.groups):
            init, own_key = _initialiser(self, group), jax.random.fold_in(key, number)
            once = init(own_key)
            each = jax.vmap(init)(jax.random.split(own_key, group.size)).get(TASKS, {})
            for unit, own in self.params_read(group).items():
                entry, owners = entry_of(unit), self.group_of(unit)
                if own:
                    value = each[_widest(group)][entry]
                    if self._is_padded(group, entry):
                        value = jax.tree.map(functools.partial(_zero_padding, group), value)
                elif owners:
                    rows = (once[TASKS][str(place)][entry] for place in owners.places)
                    value = jax.tree.map(lambda *rows: jnp.stack(rows), *rows)
                else:
                    value = once[unit]
                units.setdefault(unit, value)
        return units | given

    # Running the model.

    def tables(self, units: StackedParams) -> dict[str, jax.Array]:
        if type(self.model).tables is MultiTaskModel.tables:
            return {}
        whole = {name: value for name, value in units.items() if not self.is_private(name)}
        return self.model.apply({"params": self.unstack(whole, list(self.model.tasks))}, method="tables")  # type: ignore[return-value]

    def select_tasks(self, units: StackedParams, group: Group, places: jax.Array) -> StackedParams:
        """`units` with the group's own ones cut down to the tasks at these places."""
        rows, own = self.rows(group, places), [name for name, own in self.params_read(group).items() if own]
        cut = jax.tree.map(lambda stack: jnp.asarray(stack)[rows], {n: units[n] for n in own if n in units})
        return units | cut

    def map_tasks(
        self,
        function: Callable[[Apply, Batch], Any],
        units: StackedParams,
        tables: Mapping[str, jax.Array],
        group: Group,
        batch: Batch,
    ) -> Any:
        """`function(apply, batch)` for each task of a batch [K, ...]. The group's own units have K rows."""
        reach = {name: own for name, own in self.params_read(group).items() if name in units}
        common = self.unstack({n: units[n] for n, own in reach.items() if not own}, list(self.model.tasks))
        task = _widest(group)
        model = self.model.clone(vocabulary_size=len(common[EMBEDDING]))  # A step may bring only some rows.

        def of_one(own: Params, batch: Batch) -> Any:
            if HEAD in own and self._is_padded(group, HEAD):
                own = own | {HEAD: self._exclude_padding(own[HEAD], group, batch.task)}
            tasks = common.get(TASKS, {})
            params = common | {TASKS: tasks | {task: tasks.get(task, {}) | own}}

            def apply(method: str, batch: Batch, *arguments: Any, key: jax.Array | None = None) -> Any:
                variables = {"params": params, TABLES: tables}
                rngs = {} if key is None else {"dropout": key}
                return model.apply(variables, batch, task, *arguments, method=method, rngs=rngs)

            return function(apply, batch)

        stacked = ({entry_of(name): units[name] for name, own in reach.items() if own}, batch)
        if len(batch.task) > 1:
            return jax.vmap(of_one)(*stacked)
        # Tracing a batched scan takes several times as long.
        return jax.tree.map(lambda array: array[None], of_one(*jax.tree.map(lambda rows: rows[0], stacked)))

    def scan_tasks(
        self,
        function: Callable[[Any, StackedParams, dict[Group, Batch]], tuple[Any, Any]],
        carry: Any,
        params: StackedParams,
        group: Group,
        batch: Batch,
        task_axis: int = 0,
    ) -> tuple[Any, Any]:
        """Runs a group's tasks one after another, as `jax.lax.scan` of `function(carry, params, batches)`.

        Each call gets the shared parameters, and one task's parameters and batch, with a task axis of size 1.
        """
        shared, private = self.split_private(params)
        private = {name: private[name] for name in self.params_read(group) if name in private}

        def of_task(carry: Any, inputs: tuple[StackedParams, Batch]) -> tuple[Any, Any]:
            rows = jax.tree.map(lambda row: row[None], inputs[0])
            batch = jax.tree.map(lambda array: jnp.expand_dims(array, task_axis), inputs[1])
            return function(carry, shared | rows, {group: batch})

        by_task = jax.tree.map(lambda array: jnp.moveaxis(array, task_axis, 0), batch)
        return jax.lax.scan(of_task, carry, (private, by_task))

    def split_private(self, params: StackedParams) -> tuple[StackedParams, StackedParams]:
        """Returns the parameters that several tasks read, and those of which each task reads its own row."""
        private = {name: value for name, value in params.items() if self.is_private(name)}
        return {name: value for name, value in params.items() if name not in private}, private

    def _is_padded(self, group: Group, entry: str) -> bool:
        return entry == HEAD and min(group.classes) < max(group.classes)

    def _exclude_padding(self, head: Params, group: Group, place: jax.Array) -> Params:
        real = jnp.arange(max(group.classes)) < jnp.array(group.classes)[self.rows(group, place)]
        return head | {"bias": jnp.where(real, head["bias"], EXCLUDED)}


def entry_of(unit: str) -> str:
    """Its name in the model's parameters, or in each task's."""
    return unit.rpartition("/")[2]


def _unit(group: Group, entry: str) -> str:
    return f"{TASKS}/{group.places[0]}/{entry}"


def _widest(group: Group) -> str:
    return str(group.places[int(np.argmax(group.classes))])


def _anonymous(task: Task, name: str, alone: bool) -> Task:
    """Only what a model reads. A task's range matters only beside other tasks, to mechanism C."""
    labels = tuple(map(str, range(len(task.labels)))) if kind_of(task).pads else task.labels
    ranges = {} if alone else {key: getattr(task, key) for key in ("mean", "std", "low", "high")}
    kept = {key: getattr(task, key) for key in ("level", "options", "as_words")}
    return Task(name, task.kind, task.pair, labels, **kept, **ranges)


@functools.lru_cache(maxsize=64)
def _initialiser(stack: TaskStack, group: Group) -> Any:
    """From a key to the parameters that the group's widest task reads. It runs no layer."""
    model, task = stack.model, _widest(group)
    batch = jax.eval_shape(lambda: model.example(model.tasks[task]))
    return jax.jit(lambda key: model.lazy_init(key, batch, task, method=type(model).forward)["params"])


@functools.lru_cache(maxsize=64)
def _params_read(stack: TaskStack, group: Group) -> dict[str, bool]:
    params = dict(jax.eval_shape(_initialiser(stack, group), jax.eval_shape(lambda: hashed_key(0))))
    tasks = params.pop(TASKS, {})
    of_others = {entry for name, own in tasks.items() if name != _widest(group) for entry in own}
    return dict.fromkeys(params, False) | {
        _unit(owners, entry): entry not in of_others
        for owners in stack.groups
        for entry in tasks.get(_widest(owners), ())
    }


def _stack_rows(width: int | None, *rows: Any) -> Any:
    numpy: Any = jnp if isinstance(rows[0], jax.Array) else np
    if width and rows[0].ndim:
        rows = tuple(numpy.pad(row, [(0, 0)] * (row.ndim - 1) + [(0, width - row.shape[-1])]) for row in rows)
    return numpy.stack(rows)


def _split_rows(unit: Any, count: int) -> list[Any]:
    """The gradient of `unstack` is one stack, where that of indexing is a sum of padded copies."""
    leaves, form = jax.tree.flatten(unit)
    columns = [
        jnp.unstack(leaf) if isinstance(leaf, jax.Array) else [leaf[row, ...] for row in range(len(leaf))]
        for leaf in leaves
    ]
    return [jax.tree.unflatten(form, [column[row] for column in columns]) for row in range(count)]


def _unpad(width: int, row: Any) -> Any:
    return row[..., :width] if row.ndim else row


def _zero_padding(group: Group, stack: jax.Array) -> jax.Array:
    real = np.arange(max(group.classes))[None] < np.array(group.classes)[:, None]
    return jnp.where(np.expand_dims(real, tuple(range(1, stack.ndim - 1))), stack, 0)
