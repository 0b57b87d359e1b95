"""HTAN (Yang, section 3): shared blocks, each followed by an activation of the task's own."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.layers.activation import adaptive_activation, at_positions, identity_coefficients
from mtl_jax.layers.generators import ActivationGenerator, ConstantActivations
from mtl_jax.models.base import TABLES, Activations
from mtl_jax.models.hard_sharing import HardSharing
from mtl_jax.tasks import Task

GENERATORS, TASK_ACTIVATION = "activations", "activation"  # Shared, and of each task.


class HTAN(HardSharing):
    """A shared encoder with a learned activation function for each task after each block.

    The activations start as the identity, so on a pretrained encoder HTAN starts as that encoder. Its
    regulariser is a loss term on `tables`: see `mtl_jax.losses.distance`.

    Attributes:
        basis: M, the number of basis functions of each activation.
        generator_size: The units of the LSTMs that generate α and β.
        time_variant: If false, this is TAAN: α and β are plain parameters, the same at each position.

    >>> model = HTAN(tasks={"books": 2, "topics": 5}, vocabulary_size=1000, max_length=16)
    >>> tokens, mask = jnp.ones((4, 9), int), jnp.ones((4, 9), bool)
    >>> variables = model.init(jax.random.key(0), tokens, mask)
    >>> model.apply(variables, tokens, mask, task="topics").shape
    (4, 5)
    """

    basis: int = 8
    generator_size: int = 16
    time_variant: bool = True

    def setup(self) -> None:
        sizes = (self.encoder.depth, len(self.tasks), self.max_length, self.basis)
        self.activations = (
            ActivationGenerator(*sizes, self.generator_size)
            if self.time_variant
            else ConstantActivations(*sizes)
        )

    def tables(self) -> dict[str, jax.Array]:
        """Returns `alpha` [blocks, positions, T, M] and `beta` [blocks, positions, M] (Eq. 3)."""
        if self.has_variable(TABLES, "alpha"):
            return {name: self.get_variable(TABLES, name) for name in ("alpha", "beta")}

        def init(key: jax.Array) -> jax.Array:
            """Initialises a task's embedding for LSTMα, or under TAAN its α."""
            if self.time_variant:
                return nn.initializers.normal(1.0)(key, (self.encoder.depth, self.generator_size))
            return jnp.tile(identity_coefficients(self.basis)[0], (self.encoder.depth, 1))

        alpha, beta = self.activations(self.stacked(self.main_tasks, TASK_ACTIVATION, init).swapaxes(0, 1))
        return {"alpha": alpha, "beta": beta}

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        tables = self.tables()

        def activate(hidden: jax.Array, block: int) -> jax.Array:
            """Applies the task's activation function (Eq. 2)."""
            alpha = at_positions(jnp.asarray(tables["alpha"])[block, :, batch.task], hidden.shape[1])
            beta = at_positions(jnp.asarray(tables["beta"])[block], hidden.shape[1])
            return adaptive_activation(hidden[None], alpha[None], beta)[0]

        return self.run_encoder(vectors, segments, batch, train, activate, type(self) is HTAN) | tables

    @property
    def provides(self) -> tuple[str, ...]:
        return ("shared", "alpha", "beta")

    @property
    def training_only(self) -> tuple[str, ...]:
        return (GENERATORS, TASK_ACTIVATION)
