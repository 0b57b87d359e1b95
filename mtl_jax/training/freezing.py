"""`model.freeze`: the parameters that training must leave as they are."""

import dataclasses
from typing import Any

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
    """Parts of units that are otherwise trained."""

    layers: tuple[str, ...] = ()  # Entries of the encoder.
    rows: tuple[tuple[str, tuple[bool, ...]], ...] = ()  # Stacked units, with the tasks that are held.

    def restore(self, new: StackedParams, old: StackedParams) -> StackedParams:
        """`new`, with the held parts of `old`. Weight decay would move them even without a gradient."""
        units = dict(new)
        if self.layers and ENCODER in new:
            units[ENCODER] = new[ENCODER] | {name: old[ENCODER][name] for name in self.layers}
        for name, held in self.rows:

            def choose(new: Any, old: Any, held: tuple[bool, ...] = held) -> jax.Array:
                return jnp.where(np.reshape(held, (-1,) + (1,) * (new.ndim - 1)), old, new)

            if name in new:
                units[name] = jax.tree.map(choose, new[name], old[name])
        return units

    def stop_gradient(self, params: StackedParams, stack: TaskStack) -> StackedParams:
        """So that the backward pass ends above the held layers. A step has no held task's own rows."""
        whole = tuple(entry for entry in self.rows if not stack.is_private(entry[0]))
        if not (self.layers or whole):
            return params
        return FreezeMask(self.layers, whole).restore(params, jax.lax.stop_gradient(params))


NOTHING_FROZEN = FreezeMask()


def what_is_frozen(stage: Stage, config: Config) -> tuple[tuple[str, ...], FreezeMask]:
    """The units that are not trained at all, and the parts of others."""
    freeze, stack, model = config.model.freeze, stage.stack, stage.model
    given = stage.inherited or (EMBEDDING, ENCODER)
    units = [] if config.model.train_vectors else [EMBEDDING]
    if method_of(config).freezes_encoder(config) and config.model.pretrained:
        units.append(ENCODER)
    layers: tuple[str, ...] = ()
    if freeze == "shared":
        units += given
    elif isinstance(freeze, int) and freeze:
        entries = jax.eval_shape(lambda: stack.init(hashed_key(0), {})).get(ENCODER, {})
        paths = [(name,) for name in given] + [(ENCODER, entry) for entry in entries]
        levels = {path: level for path in paths if (level := model.layer_of(path)) is not None}
        if freeze > max(levels.values()):
            raise UserError(
                f"model.freeze={freeze}, and the model has {max(levels.values())} shared layers. Lower it, "
                f"or set it to shared."
            )
        low = [path for path, level in levels.items() if level <= freeze]
        units += [path[0] for path in low if len(path) == 1]
        layers = tuple(path[1] for path in low if len(path) == 2)
    rows = {
        unit: tuple(name in stage.kept for name in stage.layout.members[owners])
        for group in (stack.groups if stage.kept else ())
        for unit in stack.params_read(group)
        if (owners := stack.group_of(unit))
    }
    return tuple(dict.fromkeys(units)), FreezeMask(layers, tuple(own for own in rows.items() if any(own[1])))
