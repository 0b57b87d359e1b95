"""Computes a step's loss terms: the tasks' losses and the regularisers'.

A batch holds K tasks of one group.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.layers.dropout import fold
from mtl_jax.losses import Clock, Regulariser, Term
from mtl_jax.models import Output
from mtl_jax.models.one_pass import map_groups, texts_of
from mtl_jax.models.stacking import Apply, StackedParams, TaskStack

TASK_LOSS, OBJECTIVE = "task", "objective"  # A task's loss, and the weighted sum of all its terms.
LABELLED = "labelled"  # A term on joint rows: 1, or 0 for a task that labels no row of the step.
REGULARISERS = "regularisers"  # A regulariser's parameters have the key `regularisers/NAME`.


Values = dict[Group, dict[str, jax.Array]]  # Each term's values, [K] or [K, T].


@dataclasses.dataclass(frozen=True)
class Objective:
    """Applies the model and the regularisers to a step's batches. Training descends the term `OBJECTIVE`."""

    stack: TaskStack
    regularisers: Mapping[str, Regulariser]
    states: Mapping[str, Any]  # Each regulariser's.
    task_weights: jax.Array  # Of every task, auxiliary ones too.
    clock: Clock

    def of_step(
        self,
        params: StackedParams,
        tables: Mapping[str, jax.Array],
        batches: Mapping[Group, Batch],
        key: jax.Array,
    ) -> Values:
        """Returns each group's `values`.

        Joint rows take one pass, unless a regulariser prepares each task's batch apart.
        """
        joint = {group: batch for group, batch in batches.items() if batch.shared is not None}
        one_pass = joint and all(regulariser.prepares_texts for regulariser in self._preparing)
        values = self._joint_values(params, tables, joint, key) if one_pass else {}
        for group, batch in batches.items():
            if group not in values:
                values[group] = self.values(params, tables, group, batch._replace(shared=None), key)
            if group in joint:
                values[group][LABELLED] = batch.example_weights.sum(-1)
        return values

    def values(
        self,
        params: StackedParams,
        tables: Mapping[str, jax.Array],
        group: Group,
        batch: Batch,
        key: jax.Array | None,
    ) -> dict[str, jax.Array]:
        """Returns the loss terms [K, ...] of one group's tasks, by name.

        `key` is for dropout, which None turns off. The other arguments are those of `TaskStack.map_tasks`.
        """

        def forward(apply: Apply, batch: Batch) -> Output:
            return apply("forward", batch, key is not None, key=fold(key, batch.task))

        def prepare(apply: Apply, batch: Batch) -> Batch:
            return self._prepare(functools.partial(forward, apply), batch)

        def of_task(apply: Apply, batch: Batch) -> dict[str, jax.Array]:
            return self._terms(params, {} if group.level else self.regularisers, batch, forward(apply, batch))

        if self._preparing and not group.level:
            batch = self.stack.map_tasks(prepare, *jax.lax.stop_gradient((params, tables)), group, batch)
        return self.stack.map_tasks(of_task, params, tables, group, batch)

    def _joint_values(
        self,
        params: StackedParams,
        tables: Mapping[str, jax.Array],
        batches: Mapping[Group, Batch],
        key: jax.Array,
    ) -> Values:
        """Returns the loss terms of tasks that label the same rows, from one pass through shared layers."""

        def weighted_loss(apply: Apply, batch: Batch) -> tuple[jax.Array, jax.Array]:
            output = apply("forward", batch, True)
            return self.task_weights[batch.task] * output.loss, output.activations["vectors"]

        def forward(texts: Batch) -> Output:
            fixed = jax.lax.stop_gradient((params, tables))
            outputs = map_groups(self.stack, weighted_loss, *fixed, batches, texts, key)
            losses, vectors = zip(*outputs.values(), strict=True)
            return Output(None, jnp.concatenate(losses).sum(), {"vectors": vectors[0][0]})

        def of_task(apply: Apply, batch: Batch) -> dict[str, jax.Array]:
            return self._terms(params, self.regularisers, batch, apply("forward", batch, True))

        texts = self._prepare(forward, texts_of(batches))
        return map_groups(self.stack, of_task, params, tables, batches, texts, key)

    @property
    def _preparing(self) -> list[Regulariser]:
        """The regularisers that change a batch before the model sees it."""
        return [
            regulariser
            for regulariser in self.regularisers.values()
            if type(regulariser).prepare is not Regulariser.prepare
        ]

    def _prepare(self, forward: Callable[[Batch], Output], batch: Batch) -> Batch:
        for regulariser in self._preparing:
            prepared = regulariser.prepare(self.stack.model, forward, batch, self.clock)
            # Another mask may have more tokens than the step was compiled for.
            batch = prepared if prepared.mask is batch.mask else prepared._replace(buckets=None)
        return batch

    def _terms(
        self, params: StackedParams, regularisers: Mapping[str, Regulariser], batch: Batch, output: Output
    ) -> dict[str, jax.Array]:
        """Returns one task's loss, its regularisers' terms and metrics, and their weighted sum."""
        assert output.loss is not None
        terms = {name: Term(value) for name, value in output.activations.get("metrics", {}).items()}
        extra = 0.0
        for name, regulariser in regularisers.items():
            trained = params.get(f"{REGULARISERS}/{name}", {})
            terms |= (added := regulariser.terms(trained, self.states[name], batch, output))
            weighted = sum(term.weight * term.value for term in added.values() if term.weight)
            extra += regulariser.strength(self.clock) * weighted
        values = {TASK_LOSS: output.loss, OBJECTIVE: self.task_weights[batch.task] * output.loss + extra}
        return values | {name: term.value for name, term in terms.items()}
