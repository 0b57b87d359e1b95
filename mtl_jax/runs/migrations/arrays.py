"""Converts the arrays of earlier releases as they are read. Nothing on disk is changed.

Format 1 stacked the parameters of all tasks of a kind, with each head as wide as the widest. Adam's moments
were one flat vector for each row of each entry. The SPDNet's state once had fewer parts.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mtl_jax.models.base import EMBEDDING, HEAD, TABLES, TASKS, MultiTaskModel, Params
from mtl_jax.models.htan import GENERATORS, TASK_ACTIVATION
from mtl_jax.runs.checkpoints import Checkpoints, flatten
from mtl_jax.runs.spec import Stage
from mtl_jax.runs.storage import Store

_DISCRIMINATOR, _ADVERSARIAL = "discriminator", "regularisers/adversarial"
_SPD = "regularisers-spd-distance-"
# The start of an entry's name in the flat state: then, and now.
_RENAMED = {
    "side-discriminator-": "regularisers-adversarial-",
    "anchor-": "algorithm-anchor-",
    "balancer-": "balancer-",
}


class MigratingCheckpoints(Checkpoints):
    """Reads checkpoints of any format. A resumed run may hold several, since it keeps its best one."""

    def __init__(self, store: Store, stage: Stage) -> None:
        super().__init__(store)
        self._stage = stage

    def latest(self) -> tuple[dict[str, Any], Any, dict[str, Any]] | None:
        if (saved := super().latest()) is None:
            return None
        progress, params, state = saved
        if "format_version" not in progress:
            params, state = upgrade_params(self._stage, params), upgrade_state(self._stage, params, state)
        return progress, params, _complete_spd_state(state)

    def best(self, *items: str) -> tuple[int, list[Any]]:
        """Returns the best step and its converted items, of which `params` must be the first."""
        step, (params, *states) = super().best(*items)
        if "format_version" in self._progress(step):
            return step, [params, *states]
        states = [upgrade_state(self._stage, params, state) for state in states]
        return step, [upgrade_params(self._stage, params), *states]


def upgrade_export(stage: Stage, weights: Params) -> dict[str, Any]:
    """Returns the Flax variables that a format-1 export's weights stand for."""
    tables = {name: weights.pop(name) for name in ("alpha", "beta") if name in stage.model.provides}
    return {"params": upgrade_params(stage, weights)} | ({TABLES: tables} if tables else {})


def upgrade_params(stage: Stage, params: Params) -> Params:
    """Converts format 1's parameters. The discriminator's are left to `upgrade_state`."""
    return {name: value for name, value in _by_name(stage, params).items() if name != _ADVERSARIAL}


def upgrade_state(stage: Stage, params: Params, state: dict[str, Any]) -> dict[str, Any]:
    """Converts format 1's flat training state. `params` are the parameters as they were stored."""
    trained = {name: entry for name, entry in params.items() if f"optimizer-{name}-mu" in state}

    def moments(kind: str) -> Params:
        rows = {name: _unravel(entry, state[f"optimizer-{name}-{kind}"]) for name, entry in trained.items()}
        return _by_name(stage, rows)

    def adam(count: Any, mu: Any, nu: Any) -> dict[str, Any]:
        return {"count": np.array(jax.tree.leaves(count)[0].flat[0]), "mu": mu, "nu": nu}

    counts, means, squares = map(moments, ("count", "mu", "nu"))
    optimizer = _map_entries(adam, counts, means, squares)
    if EMBEDDING in trained:
        optimizer[EMBEDDING]["count"] = state[f"optimizer-{EMBEDDING}-count"]
    discriminator = {_ADVERSARIAL: params[_DISCRIMINATOR]} if _ADVERSARIAL in _by_name(stage, params) else {}
    upgraded = flatten({"optimizer": optimizer, "params": discriminator})
    # Any other side state is the SPDNet's, or that of a user's regulariser, which must have this name.
    side = _SPD if GENERATORS in params and "side-metric" in state else "regularisers-mechanisms-"
    for then, now in (_RENAMED | {"side-": side}).items():
        upgraded |= {
            now + name.removeprefix(then): leaf for name, leaf in state.items() if name.startswith(then)
        }
    return upgraded


def _complete_spd_state(state: dict[str, Any]) -> dict[str, Any]:
    """Adds what the SPDNet's earliest states lack: the positions' weights, and Adam's moments of W."""
    if _SPD + "metric" not in state or _SPD + "reach" in state:
        return state
    adam = "optimiser-inner_states-orthogonal-inner_state-0-"
    zeros = np.zeros_like(state[_SPD + "params-rotation"])
    added = {
        "reach": np.zeros(state[_SPD + "metric"].shape[1], np.float32),
        "first_objective": state[_SPD + "objective"],
        adam + "count": np.zeros((), np.int32),
        adam + "mu-rotation": zeros,
        adam + "nu-rotation": zeros,
    }
    return state | {_SPD + name: leaf for name, leaf in added.items()}


def _by_name(stage: Stage, old: Params) -> Params:
    """Moves each row of format 1's stacks under its task's name, in any tree shaped like the parameters."""
    layout, shapes, new = stage.layout, _param_shapes(stage.model), dict(old)
    tasks: dict[str, Params] = {name: {} for name in layout.names}

    def deal(stack: Any, names: list[str], entry: str) -> None:
        for row, name in enumerate(names):
            tasks[name][entry] = jax.tree.map(lambda array, row=row: array[row], stack)

    for stored in [name for name in old if name not in shapes]:
        if names := [name for name in layout.names if stored in shapes[TASKS].get(name, {})]:
            deal(new.pop(stored), names, stored)
    for group, names in layout.by_kind.items():
        for entry in (HEAD, "tower", "pair"):
            if (stored := f"{entry}_{group}") in new and stored not in shapes:
                deal(new.pop(stored), names, entry)
        widest = max(len(layout.tasks[name].labels) for name in names)
        for name in names:
            if HEAD in tasks[name] and (size := len(layout.tasks[name].labels)) < widest:
                head = tasks[name][HEAD]
                tasks[name][HEAD] = jax.tree.map(lambda array, size=size: array[..., :size], head)
    if GENERATORS in new and "alpha" in stage.model.provides:
        shared = new[GENERATORS] = dict(new[GENERATORS])
        stack = shared.pop("tasks" if "tasks" in shared else "alpha")
        deal(stack.swapaxes(0, 1), layout.main, TASK_ACTIVATION)
    if _DISCRIMINATOR in new and _DISCRIMINATOR not in shapes:
        new[_ADVERSARIAL] = new.pop(_DISCRIMINATOR)
    return new | {TASKS: {name: entries for name, entries in tasks.items() if entries}}


@functools.lru_cache(maxsize=8)
def _param_shapes(model: MultiTaskModel) -> Params:
    """Returns the shapes of the model's parameters, which tell a user's per-task entries from shared ones."""
    return {TASKS: {}} | jax.eval_shape(lambda: model.init(jax.random.key(0), None, None))["params"]


def _unravel(like: Any, flat: np.ndarray) -> Any:
    """Reshapes moments [rows, numbers] into the tree `like`. Counts [rows] are broadcast to it."""
    leaves, structure = jax.tree.flatten(like)
    sizes = [leaf.size // len(flat) for leaf in leaves]
    if flat.ndim == 1:
        flat = np.broadcast_to(flat[:, None], (len(flat), sum(sizes)))
    pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
    return jax.tree.unflatten(structure, map(np.reshape, pieces, (leaf.shape for leaf in leaves)))


def _map_entries(function: Callable[..., Any], *trees: Params) -> Params:
    """Maps `function` over the trees' shared entries, and over those of each task."""

    def over(*entries: Params) -> Params:
        return {name: function(*(tree[name] for tree in entries)) for name in entries[0] if name != TASKS}

    tasks = {name: over(*(tree[TASKS][name] for tree in trees)) for name in trees[0][TASKS]}
    return over(*trees) | {TASKS: tasks}
