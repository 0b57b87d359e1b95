"""`model.freeze`: the parameters that training must leave as they are."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.config import Config
from mtl_jax.errors import UserError
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.runs.spec import Stage


@dataclasses.dataclass(frozen=True)
class FreezeMask:
    """The frozen parts of parameters that are otherwise trained: encoder layers, and rows of stacks."""

    layers: tuple[str, ...] = ()  # Entries of the encoder.
    rows: tuple[tuple[str, tuple[bool, ...]], ...] = ()  # By stack: whether each row is frozen.

    def restore(self, new: StackedParams, old: StackedParams) -> StackedParams:
        """Returns `new` with the frozen parts of `old`, which weight decay would move without a gradient."""
        params = dict(new)
        if self.layers and ENCODER in new:
            params[ENCODER] = new[ENCODER] | {name: old[ENCODER][name] for name in self.layers}
        for name, frozen in self.rows:
            if name in new:
                params[name] = jax.tree.map(functools.partial(_keep_rows, frozen), new[name], old[name])
        return params

    def stop_gradient(self, params: StackedParams, stack: TaskStack) -> StackedParams:
        """Returns `params` with no gradient for the frozen parts, so that the backward pass ends above them.

        Private stacks need none of this, since a frozen task is never in a step.
        """
        rows = tuple(entry for entry in self.rows if not stack.is_private(entry[0]))
        if not (self.layers or rows):
            return params
        return FreezeMask(self.layers, rows).restore(params, jax.lax.stop_gradient(params))


def _keep_rows(frozen: tuple[bool, ...], new: jax.Array, old: jax.Array) -> jax.Array:
    return jnp.where(np.reshape(frozen, (-1,) + (1,) * (new.ndim - 1)), old, new)


def what_is_frozen(stage: Stage, config: Config) -> tuple[tuple[str, ...], FreezeMask]:
    """Returns the names of the parameters that are wholly frozen, and a mask for those that are in part."""
    freeze, stack, model = config.model.freeze, stage.stack, stage.model
    loaded = stage.inherited or (EMBEDDING, ENCODER)
    frozen = [] if config.model.train_vectors else [EMBEDDING]
    if method_of(config).freezes_encoder(config) and config.model.pretrained:
        frozen.append(ENCODER)
    layers: tuple[str, ...] = ()
    if freeze == "shared":
        frozen += loaded
    elif isinstance(freeze, int) and freeze:
        entries = jax.eval_shape(lambda: stack.init(hashed_key(0), {})).get(ENCODER, {})
        paths = [(name,) for name in loaded] + [(ENCODER, entry) for entry in entries]
        levels = {path: level for path in paths if (level := model.layer_of(path)) is not None}
        if freeze > max(levels.values()):
            raise UserError(
                f"model.freeze={freeze}, and the model has {max(levels.values())} shared layers. Lower it, "
                f"or set it to shared."
            )
        low = [path for path, level in levels.items() if level <= freeze]
        frozen += [path[0] for path in low if len(path) == 1]
        layers = tuple(path[1] for path in low if len(path) == 2)
    rows = {
        key: tuple(task in stage.kept for task in stage.layout.tasks_by_group[owner])
        for group in (stack.groups if stage.kept else ())
        for key in stack.params_read(group)
        if (owner := stack.group_of(key))
    }
    in_part = tuple((key, flags) for key, flags in rows.items() if any(flags))
    return tuple(dict.fromkeys(frozen)), FreezeMask(layers, in_part)
