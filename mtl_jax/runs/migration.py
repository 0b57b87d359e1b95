"""Reads the arrays of format 1 as those of today's. Nothing on disk is changed.

Format 1 stacked the parameters of all tasks of a kind, with each head as wide as the widest. Adam's moments
were one flat vector for each row of each entry.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mtl_jax.models.base import EMBEDDING, HEAD, TABLES, TASKS, Params
from mtl_jax.models.htan import GENERATORS, TASK_ACTIVATION
from mtl_jax.runs.blueprint import Member
from mtl_jax.runs.checkpoints import Checkpoints, flatten
from mtl_jax.runs.storage import Store

_DISCRIMINATOR, _ADVERSARIAL = "discriminator", "regularisers/adversarial"
_GATES = ("word_gate", "pooled_gate")
# The start of an entry's name in the flat state: then, and now.
_RENAMED = {
    "side-discriminator-": "regularisers-adversarial-",
    "anchor-": "algorithm-anchor-",
    "balancer-": "balancer-",
}


class MigratingCheckpoints(Checkpoints):
    """Each checkpoint has its own version, since a resumed run may keep its best one from before."""

    def __init__(self, store: Store, member: Member) -> None:
        super().__init__(store)
        self._member = member

    def latest(self) -> tuple[dict[str, Any], Any, dict[str, Any]] | None:
        if (found := super().latest()) is None or "format_version" in found[0]:
            return found
        progress, params, state = found
        return progress, upgrade_params(self._member, params), upgrade_state(self._member, params, state)

    def best(self, *items: str) -> tuple[int, list[Any]]:
        """`params` must be the first item."""
        step, (params, *states) = super().best(*items)
        if "format_version" in self._progress(step):
            return step, [params, *states]
        states = [upgrade_state(self._member, params, state) for state in states]
        return step, [upgrade_params(self._member, params), *states]


def upgrade_export(member: Member, weights: Params) -> dict[str, Any]:
    tables = {name: weights.pop(name) for name in ("alpha", "beta") if name in weights and not _parts(member)}
    return {"params": upgrade_params(member, weights)} | ({TABLES: tables} if tables else {})


def upgrade_params(member: Member, params: Params) -> Params:
    return {name: value for name, value in _by_name(member, params).items() if name != _ADVERSARIAL}


def upgrade_state(member: Member, params: Params, state: dict[str, Any]) -> dict[str, Any]:
    trained = {name: entry for name, entry in params.items() if f"optimizer-{name}-mu" in state}

    def moments(kind: str) -> Params:
        return _by_name(
            member,
            {name: _unravel(entry, state[f"optimizer-{name}-{kind}"]) for name, entry in trained.items()},
        )

    def adam(count: Any, mu: Any, nu: Any) -> dict[str, Any]:
        return {"count": np.array(jax.tree.leaves(count)[0].flat[0]), "mu": mu, "nu": nu}

    counts, means, squares = map(moments, ("count", "mu", "nu"))
    optimizer = _map_entries(adam, counts, means, squares)
    if EMBEDDING in trained:
        optimizer[EMBEDDING]["count"] = state[f"optimizer-{EMBEDDING}-count"]
    theirs = {_ADVERSARIAL: params[_DISCRIMINATOR]} if _ADVERSARIAL in _by_name(member, params) else {}
    upgraded = flatten({"optimizer": optimizer, "params": theirs})
    # What else was beside the parameters belongs to a user's mechanisms, or to the SPDNet.
    side = f"regularisers-{'mechanisms' if _parts(member) else 'spd-distance'}-"
    for then, now in (_RENAMED | {"side-": side}).items():
        upgraded |= {
            now + name.removeprefix(then): own for name, own in state.items() if name.startswith(then)
        }
    return upgraded


def _by_name(member: Member, old: Params) -> Params:
    """Anything of the form of format 1's parameters."""
    layout, parts, new = member.layout, _parts(member), dict(old)
    tasks: dict[str, Params] = {name: {} for name in layout.names}

    def deal(stack: Any, names: list[str], entry: str) -> None:
        for row, name in enumerate(names):
            tasks[name][entry] = jax.tree.map(lambda array, row=row: array[row], stack)

    for group, names in layout.by_kind.items():
        for entry in (HEAD, "tower", "pair"):
            if (name := f"{entry}_{group}") in new and name not in parts:
                deal(new.pop(name), names, entry)
        widest = max(len(layout.tasks[name].labels) for name in names)
        for name in names:
            if HEAD in tasks[name] and (size := len(layout.tasks[name].labels)) < widest:
                tasks[name][HEAD] = jax.tree.map(
                    lambda array, size=size: array[..., :size], tasks[name][HEAD]
                )
    for name, part in parts.items():
        if part.own and name in new:
            deal(new.pop(name), layout.by_kind[part.readers[0].name], member.model.network.entry(name))
    for name in _GATES:
        if name in new and name not in parts:
            deal(new.pop(name), layout.main, name)
    if GENERATORS in new and GENERATORS not in parts:
        shared = new[GENERATORS] = dict(new[GENERATORS])
        deal(
            shared.pop("tasks" if "tasks" in shared else "alpha").swapaxes(0, 1), layout.main, TASK_ACTIVATION
        )
    if _DISCRIMINATOR in new and _DISCRIMINATOR not in parts:
        new[_ADVERSARIAL] = new.pop(_DISCRIMINATOR)
    return new | {TASKS: {name: own for name, own in tasks.items() if own}}


def _parts(member: Member) -> dict[str, Any]:
    """Those of a user's mechanisms."""
    return member.model.network.parts if hasattr(member.model, "network") else {}


def _unravel(like: Any, flat: np.ndarray) -> Any:
    """Moments [rows, numbers] in the shapes of their parameters. Counts [rows] are spread over those."""
    leaves, structure = jax.tree.flatten(like)
    sizes = [leaf.size // len(flat) for leaf in leaves]
    if flat.ndim == 1:
        flat = np.broadcast_to(flat[:, None], (len(flat), sum(sizes)))
    pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
    return jax.tree.unflatten(structure, map(np.reshape, pieces, (leaf.shape for leaf in leaves)))


def _map_entries(function: Callable[..., Any], *trees: Params) -> Params:
    """Over the shared entries, and those of each task."""

    def over(*entries: Params) -> Params:
        return {name: function(*(own[name] for own in entries)) for name in entries[0] if name != TASKS}

    return over(*trees) | {
        TASKS: {name: over(*(tree[TASKS][name] for tree in trees)) for name in trees[0][TASKS]}
    }
