"""The training step: a pure function for one device, which knows no method by name."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mtl_jax.config import Config
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.losses import STATISTIC, Clock, Regulariser, Statistics
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING, HEAD
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.runs.spec import Stage, build_regularisers
from mtl_jax.training.algorithms import ALGORITHMS
from mtl_jax.training.algorithms.jmt import JMT
from mtl_jax.training.balancers import Balancer, get_balancer
from mtl_jax.training.freezing import FreezeMask, what_is_frozen
from mtl_jax.training.gradients import Algorithm, Batches, LossFunction, LossInfo
from mtl_jax.training.objective import REGULARISERS, Objective, Values
from mtl_jax.training.optimizer import DenseOptimizer, NamedOptimizer, Optimizer
from mtl_jax.training.optimizers import is_sparse
from mtl_jax.training.rows import Selection, select


class State(NamedTuple):
    """All arrays that training changes."""

    params: StackedParams  # All that the optimiser trains: the model's parameters, and any regulariser's.
    optimizer: Any
    balancer: Any
    regularisers: dict[str, Any]
    algorithm: Any


class StepInputs(NamedTuple):
    """The inputs of a step that are the same on every device."""

    seed: Any  # [2]: of the run, and of the stage.
    clock: Clock
    learning_rate: Any
    task_weights: Any  # Of every task, in the model's order.
    embedding_rows: Any  # The rows that the step reads, which its token ids then index. None if frozen.


class StepMetrics(NamedTuple):
    """What a step gives to be logged."""

    values: Values  # Of each loss term.
    metrics: dict[str, jax.Array]  # Of the step as a whole.
    weights: jax.Array  # [T]: the weight that the balancer gave each main task.


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Holds the model, algorithm and optimiser of a step. Equal trainers share their compiled steps."""

    stack: TaskStack
    regularisers: tuple[tuple[str, Regulariser], ...]
    algorithm: Algorithm
    optimizer: Optimizer | DenseOptimizer
    balancer_name: str
    balancer_options: tuple[tuple[str, float], ...]
    frozen: tuple[str, ...]  # The names of the parameters that are not trained at all.
    freeze_mask: FreezeMask  # The frozen parts of others.

    def step(self, state: State, inputs: StepInputs, batches: Batches) -> tuple[State, StepMetrics]:
        """Takes one step on one device, and returns the next state and the metrics to log.

        `batches` has this device's rows by group, as arrays [accumulated batches, K tasks, rows, ...].
        """
        selection = self._selection(state, inputs, batches)
        loss = self._loss_function(state, inputs, batches, selection)
        gradients, info, algorithm = self._gradient(loss, select(state.params, selection), state.algorithm)
        params, moments = self._descend(state, selection, gradients, inputs.learning_rate)
        regularisers, values, metrics = self._update_regularisers(
            state.regularisers, batches, info, inputs.clock
        )
        metrics["gradient_norm"] = self.optimizer.norm(gradients)
        state = State(params, moments, info.balancer, regularisers, algorithm)
        return state, StepMetrics(values, metrics, info.weights)

    @classmethod
    def from_config(
        cls, stage: Stage, config: Config, transformation: optax.GradientTransformation | None = None
    ) -> "Trainer":
        """Builds a stage's trainer. A `transformation` takes the place of the config's optimiser."""
        train, stack, (frozen, freeze_mask) = config.train, stage.stack, what_is_frozen(stage, config)
        algorithm = ALGORITHMS.create(train.algorithm, config.options, config=config)
        if train.schedule == "jmt":
            algorithm = JMT(algorithm, config.auxiliary.delta, config.model.train_vectors)
        optimizer = _optimizer(stage, config, frozen, transformation)
        regularisers = tuple(build_regularisers(config, stage.model).items())
        balancer = (train.balancer, tuple(sorted(train.balancer_options.items())))
        return cls(stack, regularisers, algorithm, optimizer, *balancer, frozen, freeze_mask)

    @property
    def balancer(self) -> Balancer:
        return get_balancer(self.balancer_name, dict(self.balancer_options))

    @property
    def has_own_rates(self) -> bool:
        """Whether the optimiser was given in Python, and so ignores the config's learning rates."""
        return isinstance(self.optimizer, DenseOptimizer) and not isinstance(
            self.optimizer.source, NamedOptimizer
        )

    def init(self, seed: jax.Array, given: StackedParams) -> State:
        """Returns the state before the first step. Parameters that are not `given` start at random."""
        stack, (params_key, others_key) = self.stack, jax.random.split(_key(seed, 0))
        params, states = stack.init(params_key, given), {}
        tables = stack.tables(params)
        for number, (name, regulariser) in enumerate(self.regularisers):
            keys = jax.random.split(jax.random.fold_in(others_key, number))
            states[name] = regulariser.init_state(keys[0], stack.model, tables)
            if jax.tree.leaves(trainable := regulariser.init_params(keys[1], stack.model)):
                params[f"{REGULARISERS}/{name}"] = trainable
        moments = self.optimizer.init({name: params[name] for name in params if name not in self.frozen})
        balancer = self.balancer.init(stack.main_tasks)
        return State(params, moments, balancer, states, self.algorithm.init(stack, params))

    def begin_stage(self, state: State) -> State:
        """Tells the algorithm that the schedule begins a new stage, as JMT's does."""
        return state._replace(algorithm=self.algorithm.begin_stage(self.stack, state.params, state.algorithm))

    def _selection(self, state: State, inputs: StepInputs, batches: Batches) -> Selection:
        """Returns the parameters that the batches read, each with the rows that they read."""
        selection: dict[str, jax.Array | None] = {}
        for group, batch in batches.items():
            tasks = batch.task[0]
            for name, by_row in self.stack.params_read(group).items():
                selection[name] = (
                    self.stack.rows(group, tasks) if by_row and len(tasks) < group.size else None
                )
            if not group.level:
                selection |= {name: None for name in state.params if name.startswith(f"{REGULARISERS}/")}
        selection[EMBEDDING] = inputs.embedding_rows
        return {name: rows for name, rows in selection.items() if name not in self.frozen}

    def _loss_function(
        self, state: State, inputs: StepInputs, batches: Batches, selection: Selection
    ) -> LossFunction:
        objective = Objective(
            self.stack, dict(self.regularisers), state.regularisers, inputs.task_weights, inputs.clock
        )
        frozen = {name: state.params[name] for name in self.frozen}
        key = jax.random.fold_in(_key(inputs.seed, 1), inputs.clock.step)
        return LossFunction(
            objective, batches, selection, frozen, self.balancer, state.balancer, key, self.freeze_mask
        )

    def _gradient(
        self, loss: LossFunction, params: StackedParams, state: Any
    ) -> tuple[StackedParams, LossInfo, Any]:
        """Returns the gradients, summed over devices, in the form that the optimiser takes.

        Uses a reduce-scatter when neither the algorithm nor the balancer needs the whole gradient.
        """
        if type(self.algorithm) is Algorithm and not self.balancer.needs_gradients:
            loss = dataclasses.replace(loss, sum_gradients=self.optimizer.sum_gradients)
            return self.algorithm.gradient(loss, params, state)
        gradients, info, state = self.algorithm.gradient(loss, params, state)
        return self.optimizer.shard(gradients), info, state

    def _descend(
        self, state: State, selection: Selection, gradients: StackedParams, rate: Any
    ) -> tuple[StackedParams, Any]:
        """Returns the updated parameters, with their frozen parts unchanged, and the optimiser's state."""
        params, moments = self.optimizer.update(state.params, state.optimizer, selection, gradients, rate)
        return self.freeze_mask.restore(params, state.params), moments

    def _update_regularisers(
        self, states: dict[str, Any], batches: Batches, info: LossInfo, clock: Clock
    ) -> tuple[dict[str, Any], Values, dict[str, jax.Array]]:
        """Returns the regularisers' next states, and the values and metrics to log."""
        values, statistics = _split_statistics(batches, info.values)
        states, metrics = dict(states), dict(info.metrics)
        if statistics:
            for name, regulariser in self.regularisers:
                states[name], more = regulariser.update(states[name], statistics, info.tables, clock)
                metrics |= more
        return states, values, metrics


def _optimizer(
    stage: Stage, config: Config, frozen: tuple[str, ...], transformation: optax.GradientTransformation | None
) -> Optimizer | DenseOptimizer:
    train, names = config.train, tuple(stage.layout.names)
    if transformation:
        return DenseOptimizer(stage.stack, transformation, names, frozen)
    heads = dict.fromkeys(
        [HEAD, *(task.shared_head or HEAD for task in stage.layout.tasks.values())], train.head_rate
    )
    scales = tuple((heads | method_of(config).rate_scales(config, stage.model)).items())
    settings = (train.weight_decay, train.clip_norm, train.layer_decay, scales)
    sparse = Optimizer(stage.stack, train.optimizer == "adam", *settings)
    if is_sparse(train):
        return sparse
    named = NamedOptimizer(train.optimizer, tuple(sorted(train.optimizer_options.items())), sparse)
    return DenseOptimizer(stage.stack, named, names, frozen)


def _split_statistics(batches: Batches, values: Values) -> tuple[Values, Statistics | None]:
    """Returns the values to log, and those for the regularisers, which a step of auxiliary tasks lacks."""
    logged, statistics = {}, []
    for group, terms in values.items():
        logged[group] = {name: value for name, value in terms.items() if not name.startswith(STATISTIC)}
        if not group.level:
            sums = {name.removeprefix(STATISTIC): terms[name] for name in terms.keys() - logged[group].keys()}
            statistics.append(Statistics(batches[group].task[0], sums))
    return logged, jax.tree.map(lambda *parts: jnp.concatenate(parts), *statistics) if statistics else None


def _key(seed: jax.Array, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(hashed_key(seed[0]), seed[1]), purpose)
