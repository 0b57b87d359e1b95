"""The training state as a checkpoint holds it: each task's arrays under its name, at their own size."""

from typing import Any

import jax
import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.models.base import EMBEDDING, Params
from mtl_jax.runs.checkpoints import flatten, unflatten
from mtl_jax.training.objective import REGULARISERS
from mtl_jax.training.step import State, Trainer


def to_checkpoint(trainer: Trainer, state: State, names: list[str]) -> tuple[Params, dict[str, Any]]:
    """The model's own `params`, and all the rest. `names` are the tasks', in the model's order."""
    theirs = {name: unit for name, unit in state.params.items() if name.startswith(f"{REGULARISERS}/")}
    ours = {name: unit for name, unit in state.params.items() if name not in theirs}
    rest = state._replace(params=theirs, optimizer=trainer.optimizer.by_name(state.optimizer, names))
    return trainer.stack.unstack(ours, names), rest._asdict() | {"tasks": np.array(len(names))}


def from_checkpoint(trainer: Trainer, params: Params, flat: dict[str, Any], names: list[str]) -> State:
    def fresh(table: jax.Array) -> Any:
        return to_checkpoint(trainer, trainer.init(np.zeros(2, np.uint32), {EMBEDDING: table}), names)[1]  # type: ignore[arg-type]

    like = jax.eval_shape(fresh, params[EMBEDDING])
    del like["tasks"]
    for name, wanted in flatten(like).items():
        if name not in flat or np.shape(flat[name]) != wanted.shape:
            raise UserError(
                f"The checkpoint has no {name} of the shape {wanted.shape}. Resume with the optimizer and "
                f"the modules that the run began with, or choose another --workdir."
            )
    rest = State(**unflatten(like, flat))
    optimizer = trainer.optimizer.from_names(rest.optimizer, names)
    return rest._replace(params=trainer.stack.stack(params, names) | rest.params, optimizer=optimizer)
