"""The training step: a pure function for one device, which knows no method by name."""

import dataclasses
from typing import Any, NamedTuple

import jax
import optax

from mtl_jax.config import Config
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.losses import Clock, Regulariser
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.stacking import TaskStack, Units
from mtl_jax.runs.blueprint import Member, build_regularisers
from mtl_jax.training.algorithms import ALGORITHMS, Algorithm
from mtl_jax.training.algorithms.jmt import JMT
from mtl_jax.training.balancers import Balancer, get_balancer
from mtl_jax.training.freezing import NOTHING, Held, what_is_frozen
from mtl_jax.training.gradients import Batches, Evaluation, Problem, Values, split_statistics
from mtl_jax.training.objective import REGULARISERS, Objective
from mtl_jax.training.optimizer import CustomOptimizer, Optimizer
from mtl_jax.training.rows import Selection, select


class State(NamedTuple):
    """All arrays that training changes."""

    params: Units  # All that the optimiser trains: the model's parameters, stacked, and any regulariser's.
    optimizer: Any
    balancer: Any
    regularisers: dict[str, Any]
    algorithm: Any


class Common(NamedTuple):
    """A step's inputs that are the same on every device."""

    seed: Any  # [2]: of the run, and of the member.
    clock: Clock
    learning_rate: Any
    task_weights: Any  # Of every task, in the model's order.
    embedding_rows: Any  # The rows that the step reads, which its token ids then index. None if frozen.


class Report(NamedTuple):
    values: Values
    metrics: dict[str, jax.Array]  # Of the step as a whole.
    weights: jax.Array  # [T]: the balancer's.


@dataclasses.dataclass(frozen=True)
class Trainer:
    stack: TaskStack
    regularisers: tuple[tuple[str, Regulariser], ...]
    algorithm: Algorithm
    optimizer: Optimizer | CustomOptimizer
    balancer_name: str
    balancer_options: tuple[tuple[str, float], ...]
    frozen: tuple[str, ...]  # Units that are not trained at all.
    held: Held = NOTHING

    @classmethod
    def from_config(
        cls, member: Member, config: Config, transformation: optax.GradientTransformation | None = None
    ) -> "Trainer":
        train, stack, (frozen, held) = config.train, member.stack, what_is_frozen(member, config)
        algorithm = ALGORITHMS.create(train.algorithm, config.options, config=config)
        if train.schedule == "jmt":
            algorithm = JMT(algorithm, config.auxiliary.delta, config.model.train_vectors)
        optimizer: Optimizer | CustomOptimizer
        if transformation:
            optimizer = CustomOptimizer(stack, transformation, tuple(member.layout.names), frozen)
        else:
            scales = tuple(config.sharing.rate_scales(config, member.model).items())
            settings = (train.weight_decay, train.clip_norm, train.layer_decay, scales)
            optimizer = Optimizer(stack, train.optimizer == "adam", *settings)
        regularisers = tuple(build_regularisers(config, member.model).items())
        balancer = (train.balancer, tuple(sorted(train.balancer_options.items())))
        return cls(stack, regularisers, algorithm, optimizer, *balancer, frozen, held)

    @property
    def balancer(self) -> Balancer:
        return get_balancer(self.balancer_name, dict(self.balancer_options))

    def init(self, seed: jax.Array, given: Units) -> State:
        """`given` holds the embedding table, and any pretrained encoder."""
        stack, (params_key, others_key) = self.stack, jax.random.split(_key(seed, 0))
        params, states = stack.init(params_key, given), {}
        tables = stack.tables(params)
        for number, (name, regulariser) in enumerate(self.regularisers):
            keys = jax.random.split(jax.random.fold_in(others_key, number))
            states[name] = regulariser.init_state(keys[0], stack.model, tables)
            if jax.tree.leaves(own := regulariser.init_params(keys[1], stack.model)):
                params[f"{REGULARISERS}/{name}"] = own
        trained = {name: unit for name, unit in params.items() if name not in self.frozen}
        balancer = self.balancer.init(stack.main_tasks)
        return State(
            params, self.optimizer.init(trained), balancer, states, self.algorithm.init(stack, params)
        )

    def begin_stage(self, state: State) -> State:
        return state._replace(algorithm=self.algorithm.begin_stage(self.stack, state.params, state.algorithm))

    def step(self, state: State, common: Common, batches: Batches) -> tuple[State, Report]:
        selection = self._selection(state, common, batches)
        problem, used = self._problem(state, common, batches, selection), select(state.params, selection)
        gradients, found, algorithm = self._gradient(problem, used, state.algorithm)
        params, moments = self._update(state, selection, gradients, common.learning_rate)
        states, values, metrics = self._update_regularisers(state.regularisers, batches, found, common.clock)
        report = Report(values, metrics | {"gradient_norm": self.optimizer.norm(gradients)}, found.weights)
        return State(params, moments, found.balancer, states, algorithm), report

    def _gradient(self, problem: Problem, params: Units, state: Any) -> tuple[Units, Evaluation, Any]:
        """As the optimiser takes it. Only if nothing else reads it need no device ever hold its whole sum."""
        if type(self.algorithm) is Algorithm and not self.balancer.needs_gradients:
            problem = dataclasses.replace(problem, total=self.optimizer.total)
            return self.algorithm.gradient(problem, params, state)
        gradients, found, state = self.algorithm.gradient(problem, params, state)
        return self.optimizer.share(gradients), found, state

    def _update(self, state: State, selection: Selection, gradients: Units, rate: Any) -> tuple[Units, Any]:
        params, moments = self.optimizer.update(state.params, state.optimizer, selection, gradients, rate)
        return self.held.restore(params, state.params), moments

    def _problem(self, state: State, common: Common, batches: Batches, selection: Selection) -> Problem:
        objective = Objective(
            self.stack, dict(self.regularisers), state.regularisers, common.task_weights, common.clock
        )
        frozen = {name: state.params[name] for name in self.frozen}
        key = jax.random.fold_in(_key(common.seed, 1), common.clock.step)
        return Problem(objective, batches, selection, frozen, self.balancer, state.balancer, key, self.held)

    def _update_regularisers(
        self, states: dict[str, Any], batches: Batches, found: Evaluation, clock: Clock
    ) -> tuple[dict[str, Any], Values, dict[str, jax.Array]]:
        """Their next states, and the values and metrics to log."""
        values, statistics = split_statistics(batches, found.values)
        states, metrics = dict(states), dict(found.metrics)
        if statistics:
            for name, regulariser in self.regularisers:
                states[name], own = regulariser.update(states[name], statistics, found.tables, clock)
                metrics |= own
        return states, values, metrics

    def _selection(self, state: State, common: Common, batches: Batches) -> Selection:
        """What the batches reach."""
        selection: dict[str, jax.Array | None] = {}
        for group, batch in batches.items():
            places = batch.task[0]
            for name, own in self.stack.reach(group).items():
                selection[name] = self.stack.rows(group, places) if own and len(places) < group.size else None
            if not group.level:
                selection |= {name: None for name in state.params if name.startswith(f"{REGULARISERS}/")}
        selection[EMBEDDING] = common.embedding_rows
        return {name: rows for name, rows in selection.items() if name not in self.frozen}


def _key(seed: jax.Array, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(hashed_key(seed[0]), seed[1]), purpose)
