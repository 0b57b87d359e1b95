"""Converts the training state to and from a checkpoint, which has each task's arrays under its name."""

from typing import Any

import jax
import numpy as np
import optax

from mtl_jax.errors import UserError
from mtl_jax.models.base import EMBEDDING, Params
from mtl_jax.runs.checkpoints import SHARDS, flatten, unflatten
from mtl_jax.training.objective import REGULARISERS
from mtl_jax.training.shards import ShardedOptimizer
from mtl_jax.training.step import State, Trainer


def to_checkpoint(trainer: Trainer, state: State, names: list[str]) -> tuple[Params, dict[str, Any]]:
    """Returns the model's unstacked parameters, and the rest of the state. `names` lists the tasks."""
    of_model = dict(state.params)
    extra = {name: of_model.pop(name) for name in state.params if name.startswith(f"{REGULARISERS}/")}
    moments = None if state.optimizer is None else trainer.optimizer.by_name(state.optimizer, names)
    rest = state._replace(params=extra, optimizer=moments)
    return trainer.stack.unstack(of_model, names), rest._asdict() | {"tasks": np.array(len(names))}


def from_checkpoint(trainer: Trainer, params: Params, flat: dict[str, Any], names: list[str]) -> State:
    """Undoes `to_checkpoint`. `flat` is the rest of the state by path, and must fit the trainer."""

    def fresh(table: jax.Array) -> Any:
        return to_checkpoint(trainer, trainer.init(np.zeros(2, np.uint32), {EMBEDDING: table}), names)[1]  # type: ignore[arg-type]

    like = jax.eval_shape(fresh, params[EMBEDDING])
    del like["tasks"]
    if shards := flat.get(SHARDS):
        like["optimizer"] = None
    for name, wanted in flatten(like).items():
        if name not in flat or np.shape(flat[name]) != wanted.shape:
            raise UserError(
                f"The checkpoint has no {name} of the shape {wanted.shape}. Resume with the optimizer and "
                f"the modules that the run began with, or choose another --workdir."
            )
    rest = State(**unflatten(like, flat))
    stacked = trainer.stack.stack(params, names) | rest.params
    if not shards:
        return rest._replace(params=stacked, optimizer=trainer.optimizer.from_names(rest.optimizer, names))
    trained = {name: optax.ScaleByAdamState(0, 0, 0) for name in stacked if name not in trainer.frozen}
    moments = ShardedOptimizer(**vars(trainer.optimizer)).join(unflatten(trained, shards), stacked)
    return rest._replace(params=stacked, optimizer=moments)
