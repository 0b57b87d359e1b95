"""A batch's losses: each task's own, and the regularisers' terms. A batch holds K tasks of one group."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.layers.dropout import fold
from mtl_jax.losses import Clock, Regulariser, Term
from mtl_jax.models import Output
from mtl_jax.models.stacking import Apply, TaskStack, Units

TASK_LOSS, OBJECTIVE = "task", "objective"  # Among the values. The second is the weighted sum of the terms.
REGULARISERS = "regularisers"  # Their parameters are the units `regularisers/NAME`.


@dataclasses.dataclass(frozen=True)
class Objective:
    stack: TaskStack
    regularisers: Mapping[str, Regulariser]
    states: Mapping[str, Any]  # Theirs.
    task_weights: jax.Array  # Of every task, auxiliary ones too.
    clock: Clock

    def values(
        self,
        params: Units,
        tables: Mapping[str, jax.Array],
        group: Group,
        batch: Batch,
        key: jax.Array | None,
    ) -> dict[str, jax.Array]:
        """Each term by name, [K, ...]. The group's own units have K rows, and no key means no dropout."""
        regularisers = {} if group.level else self.regularisers

        def forward(apply: Apply, batch: Batch) -> Output:
            return apply("forward", batch, key is not None, key=fold(key, batch.task))

        def prepare(apply: Apply, batch: Batch) -> Batch:
            for each in regularisers.values():
                batch = each.prepare(self.stack.model, lambda own: forward(apply, own), batch, self.clock)
            return batch

        def of_task(apply: Apply, batch: Batch) -> dict[str, jax.Array]:
            output = forward(apply, batch)
            assert output.loss is not None
            terms = {name: Term(value) for name, value in output.activations.get("metrics", {}).items()}
            for name, each in regularisers.items():
                terms |= each.terms(
                    params.get(f"{REGULARISERS}/{name}", {}), self.states[name], batch, output
                )
            extra = sum(term.weight * term.value for term in terms.values() if term.weight)
            values = {TASK_LOSS: output.loss, OBJECTIVE: self.task_weights[batch.task] * output.loss + extra}
            return values | {name: term.value for name, term in terms.items()}

        if any(type(each).prepare is not Regulariser.prepare for each in regularisers.values()):
            batch = self.stack.map_tasks(prepare, *jax.lax.stop_gradient((params, tables)), group, batch)
        return self.stack.map_tasks(of_task, params, tables, group, batch)
