"""The training step: a pure function for one device, which knows no method by name."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mtl_jax.config import Config
from mtl_jax.devices import AXIS
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.models.network import EMBEDDING, PERTURBATION, Network
from mtl_jax.models.parts import Params
from mtl_jax.training import anchor
from mtl_jax.training.balancers import Balancer, get_balancer
from mtl_jax.training.gradients import Batches, Objective, Values, by_task, gram_matrix, split_statistics
from mtl_jax.training.optimizer import Optimizer, Selection, put_back, select


class State(NamedTuple):
    """All arrays that training changes."""

    params: Params
    optimizer: Params
    balancer: Any
    side: Any  # See `Network.init_side`.
    anchor: Params  # Under JMT.


class Common(NamedTuple):
    """A step's inputs that are the same on every device."""

    seed: Any  # [2]: of the run, and of the member.
    step: Any
    learning_rate: Any
    task_weights: Any  # Of every task, in the model's order.
    anchor_strength: Any
    perturbation: Any  # None if there is none in the whole run.
    embedding_rows: Any  # The rows that the step reads, which its token ids then index. None if frozen.


class Report(NamedTuple):
    values: Values
    figures: dict[str, jax.Array]  # Of the step as a whole.
    weights: jax.Array  # [T]: the balancer's.


@dataclasses.dataclass(frozen=True)
class Trainer:
    network: Network
    optimizer: Optimizer
    balancer_name: str
    balancer_options: tuple[tuple[str, float], ...]
    staged: bool

    @classmethod
    def from_config(cls, network: Network, config: Config) -> "Trainer":
        train = config.train
        options = tuple(sorted(train.balancer_options.items()))
        return cls(
            network, Optimizer.from_config(network, train), train.balancer, options, train.schedule == "jmt"
        )

    @property
    def balancer(self) -> Balancer:
        return get_balancer(self.balancer_name, dict(self.balancer_options))

    def init(self, seed: jax.Array, given: Params) -> State:
        """`given` holds the embedding table and any pretrained parts."""
        network, (params_key, side_key) = self.network, jax.random.split(_key(seed, 0))
        params = network.init(params_key, given)
        return State(
            params,
            self.optimizer.init(params),
            self.balancer.init(network.main_tasks),
            network.init_side(side_key, network.derive(params)),
            anchor.snapshot(network, params) if self.staged else {},
        )

    def step(self, state: State, common: Common, batches: Batches) -> tuple[State, Report]:
        key = jax.random.fold_in(_key(common.seed, 1), common.step)
        selection, objective = self.prepare(state, common, batches, key)
        trained = select(state.params, selection)
        combine = self._combine_gradients if self.balancer.needs_gradients else self._combine_losses
        gradients, values, derived, weights, balancer = combine(
            objective, trained, batches, state.balancer, key
        )

        values, statistics = split_statistics(batches, values)
        side, figures = self.network.update_side(state.side, derived, statistics, common.step)
        if self.staged:
            held = {
                name: selection[name]
                for name in anchor.held_parts(self.network, batches)
                if name in selection
            }
            penalty = jax.value_and_grad(anchor.anchor_penalty)
            figures["anchor"], pull = penalty(trained, select(state.anchor, held), common.anchor_strength)
            gradients = optax.tree.add(gradients, pull)

        moments = select(state.optimizer, selection)
        trained, moments, figures["gradient_norm"] = self.optimizer.update(
            trained, moments, gradients, common.learning_rate
        )
        params, moments = (
            put_back(state.params, selection, trained),
            put_back(state.optimizer, selection, moments),
        )
        return State(params, moments, balancer, side, state.anchor), Report(values, figures, weights)

    def prepare(
        self, state: State, common: Common, batches: Batches, key: jax.Array
    ) -> tuple[Selection, Objective]:
        """What the batches reach, and their losses as a function of that."""
        selection: dict[str, jax.Array | None] = {}
        for name, part in self.network.parts.items():
            for group in batches.keys() & set(part.readers):
                tasks = batches[group].task[0]
                selection[name] = tasks if part.own and len(tasks) < group.size else None
        fixed = {} if common.perturbation is None else {PERTURBATION: common.perturbation}
        if common.embedding_rows is None:
            fixed[EMBEDDING] = state.params[EMBEDDING]
        else:
            selection[EMBEDDING] = common.embedding_rows
        own_key = jax.random.fold_in(key, 1 + jax.lax.axis_index(AXIS))
        return selection, Objective(self.network, fixed, state.side, common.task_weights, own_key)

    def _combine_losses(
        self, objective: Objective, trained: Params, batches: Batches, state: Any, key: Any
    ) -> Any:
        balancer = self.balancer
        assert balancer.weights is not None
        weights = balancer.weights(state)
        gradients, values, derived = objective.gradient(trained, batches, weights)
        _, state = balancer.update(state, *by_task(self.network, batches, values), None, key)
        return gradients, values, derived, weights, state

    def _combine_gradients(
        self, objective: Objective, trained: Params, batches: Batches, state: Any, key: Any
    ) -> Any:
        """Auxiliary tasks are not balanced: their gradient is added as it is."""
        main = {group: batch for group, batch in batches.items() if not group.level}
        shared, own, values = objective.task_gradients(trained, main)
        weights, state = self.balancer.update(
            state, *by_task(self.network, main, values), gram_matrix(shared), key
        )
        gradients = jax.tree.map(
            lambda stack: jnp.tensordot(weights.shared, stack, 1, precision="highest"), shared
        )
        for name, rows in own.items():
            (group,) = self.network.parts[name].readers
            scales = weights.own[group.first : group.first + group.size]
            gradients[name] = jax.vmap(optax.tree.scale)(scales, rows)
        if auxiliary := {group: batch for group, batch in batches.items() if group.level}:
            extra, more_values, _ = objective.gradient(trained, auxiliary, weights.own)
            gradients = extra | optax.tree.add(gradients, {name: extra[name] for name in gradients})
            values |= more_values
        return gradients, values, self.network.derive(trained), weights.shared, state


def _key(seed: jax.Array, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(hashed_key(seed[0]), seed[1]), purpose)
