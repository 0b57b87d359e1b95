"""The tables of α and β for every block, position and task (Yang, Eq. 3)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.layers.activation import identity_coefficients
from mtl_jax.layers.small_scans import small_product, with_parallel_derivative
from mtl_jax.system.kernels import UNROLL, current_kernels

_Pair = tuple[jax.Array, jax.Array]


class ConstantActivations(nn.Module):
    """TAAN: α per task and β per block are plain parameters, the same at every position."""

    blocks: int
    tasks: int
    positions: int
    basis: int = 8

    @nn.compact
    def __call__(self, alpha: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """Returns α [blocks, positions, tasks, basis] and β [blocks, positions, basis].

        A caller that keeps the tasks' parameters itself gives `alpha` [blocks, tasks, basis].
        """
        first_alpha, first_beta = identity_coefficients(self.basis)
        if alpha is None:
            alpha = self.param("alpha", lambda key: jnp.tile(first_alpha, (self.blocks, self.tasks, 1)))
        beta = self.param("beta", lambda key: jnp.tile(first_beta, (self.blocks, 1)))
        return jnp.repeat(alpha[:, None], self.positions, 1), jnp.repeat(beta[:, None], self.positions, 1)


class ActivationGenerator(nn.Module):
    """HTAN: in each block one autoregressive LSTM writes β, and another writes each task's α.

        β[n]    = base + readout(LSTMβ(β[n-1]))
        α[n, t] = base + readout(LSTMα(α[n-1, t] ⊕ β[n] ⊕ e[t]))

    Neither reads any text. The readouts start at zero and the bases at the identity activation.
    """

    blocks: int
    tasks: int
    positions: int
    basis: int = 8
    size: int = 16

    @nn.compact
    def __call__(self, embedding: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """Returns α [blocks, positions, tasks, basis] and β [blocks, positions, basis].

        A caller that keeps the tasks' parameters itself gives e as `embedding` [blocks, tasks, size].
        """
        first_alpha, first_beta = identity_coefficients(self.basis)
        if embedding is None:
            embedding = self.param("tasks", nn.initializers.normal(1.0), (self.blocks, self.tasks, self.size))
        alpha = self._lstm("alpha", 2 * self.basis + self.size, first_alpha)
        beta = self._lstm("beta", self.basis, first_beta)
        from_alpha, from_beta, from_task = jnp.split(alpha["input"], [self.basis, 2 * self.basis], axis=1)

        # α and β are linear in the states, so their feedback folds into the recurrent weights and biases.
        weights = (
            beta["recurrent"] + _product(beta["readout"], beta["input"]),
            _product(beta["readout"], from_beta),
            alpha["recurrent"] + _product(alpha["readout"], from_alpha),
        )
        beta_bias = beta["bias"] + _product(beta["base"], beta["input"])
        alpha_bias = alpha["bias"] + _product(alpha["base"], from_alpha) + _product(beta["base"], from_beta)
        alpha_bias += _product(embedding, from_task)
        unroll = _unroll_in_few_launches if current_kernels().few_launches else _unroll
        beta_states, alpha_states = unroll(weights, beta_bias, alpha_bias, self.positions)
        return _read_out(alpha, alpha_states), _read_out(beta, beta_states)[:, :, 0]

    def _lstm(self, name: str, inputs: int, base: jax.Array) -> dict[str, jax.Array]:
        """One LSTM per block. Its gates lie in the order input, forget, candidate, output."""
        blocks, size = self.blocks, self.size
        weights = nn.initializers.lecun_normal(batch_axis=0)
        return {
            "input": self.param(f"{name}_input", weights, (blocks, inputs, 4 * size)),
            "recurrent": self.param(f"{name}_recurrent", weights, (blocks, size, 4 * size)),
            "bias": self.param(f"{name}_bias", _chrono_bias, (blocks, 1, size), self.positions),
            "readout": self.param(f"{name}_readout", nn.initializers.zeros, (blocks, size, self.basis)),
            "base": self.param(f"{name}_base", lambda key: jnp.tile(base, (blocks, 1, 1))),
        }


def _chrono_bias(key: jax.Array, shape: tuple[int, ...], positions: int) -> jax.Array:
    """Gives the cells memories of 1 to `positions` steps (Tallec and Ollivier's chrono initialisation)."""
    forget = jnp.log(jax.random.uniform(key, shape, minval=1, maxval=max(positions, 2)))
    return jnp.concatenate([-forget, forget, jnp.zeros(shape), jnp.zeros(shape)], axis=-1)


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision="highest")


def _read_out(lstm: dict[str, jax.Array], states: jax.Array) -> jax.Array:
    """states [positions, blocks, rows, size] -> [blocks, positions, rows, basis]."""
    return lstm["base"][:, None] + jnp.einsum("nbrs,bsm->bnrm", states, lstm["readout"], precision="highest")


def _cell(gates: jax.Array, cell: jax.Array) -> _Pair:
    """An LSTM's new state and cell. σ(x) = (1 + tanh(x / 2)) / 2, so one wide tanh serves all four gates."""
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], gates.dtype), cell.shape[-1])
    write, keep, candidate, show = jnp.split(jnp.tanh(gates * scale[None, None]), 4, axis=-1)
    cell = (0.5 + 0.5 * keep) * cell + (0.5 + 0.5 * write) * candidate
    return (0.5 + 0.5 * show) * jnp.tanh(cell), cell


def _unroll(
    weights: tuple[jax.Array, ...], beta_bias: jax.Array, alpha_bias: jax.Array, positions: int
) -> _Pair:
    """The states of LSTMβ [positions, blocks, 1, size] and of LSTMα [positions, blocks, tasks, size]."""
    beta_to_beta, beta_to_alpha, alpha_to_alpha = weights

    def step(carry: tuple[_Pair, _Pair], _: None) -> tuple[tuple[_Pair, _Pair], _Pair]:
        (beta, beta_cell), (alpha, alpha_cell) = carry
        beta, beta_cell = _cell(beta_bias + _product(beta, beta_to_beta), beta_cell)
        gates = alpha_bias + _product(beta, beta_to_alpha) + _product(alpha, alpha_to_alpha)
        alpha, alpha_cell = _cell(gates, alpha_cell)
        return ((beta, beta_cell), (alpha, alpha_cell)), (beta, alpha)

    # Storing each gate for the backward pass costs more than computing it again.
    lean_step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    beta, alpha = (jnp.zeros_like(bias[..., : bias.shape[-1] // 4]) for bias in (beta_bias, alpha_bias))
    return jax.lax.scan(lean_step, ((beta, beta), (alpha, alpha)), length=positions, unroll=2)[1]


def _unroll_in_few_launches(
    weights: tuple[jax.Array, ...], beta_bias: jax.Array, alpha_bias: jax.Array, positions: int
) -> _Pair:
    """As `_unroll`, for accelerators. Here an LSTM's state and cell lie side by side, [..., 2 · size]."""
    beta_to_beta, beta_to_alpha, alpha_to_alpha = weights
    size = beta_to_beta.shape[-2]

    def step(kernel: jax.Array, both: jax.Array, drive: jax.Array) -> jax.Array:
        return jnp.concatenate(_cell(drive + _product(both[..., :size], kernel), both[..., size:]), axis=-1)

    def differentiable(both: jax.Array, kernel: jax.Array, drive: jax.Array) -> jax.Array:
        drives = jnp.broadcast_to(drive, (*both.shape[:-1], 4 * size))
        return with_parallel_derivative(step, both, kernel, jnp.zeros_like(both[0]), drives)[..., :size]

    both = _side_by_side(*jax.lax.stop_gradient((weights, beta_bias, alpha_bias)), positions)
    beta = differentiable(both[:-1, :, :1], beta_to_beta, beta_bias)
    drive = alpha_bias[None] + _product(beta, beta_to_alpha[None])
    return beta, differentiable(both[1:, :, 1:], alpha_to_alpha, drive)


def _side_by_side(
    weights: tuple[jax.Array, ...], beta_bias: jax.Array, alpha_bias: jax.Array, positions: int
) -> jax.Array:
    """[positions + 1, blocks, 1 + tasks, 2 · size]. Row 0 is LSTMβ, a position ahead so that none waits."""
    beta_to_beta, beta_to_alpha, alpha_to_alpha = weights
    size, bias = beta_to_beta.shape[-2], jnp.concatenate([beta_bias, alpha_bias], axis=1)
    is_beta = (np.arange(bias.shape[1]) == 0)[None, :, None]
    # Each row's kernel reads β's state and then its own, so that one sum serves all rows.
    of_beta = jnp.concatenate([beta_to_beta, jnp.zeros_like(beta_to_beta)], axis=1)
    of_alpha = jnp.concatenate([beta_to_alpha, alpha_to_alpha], axis=1)
    kernel = jnp.where(is_beta[..., None], of_beta[:, None], of_alpha[:, None])

    def step(carry: _Pair, _: None) -> tuple[_Pair, _Pair]:
        state, cell = carry
        read = jnp.concatenate([jnp.broadcast_to(state[:, :1], state.shape), state], axis=-1)
        carry = _cell(bias + small_product(read[:, :, None], kernel)[:, :, 0], cell)
        return carry, carry

    first = jax.tree.map(lambda array: array * is_beta, _cell(bias, jnp.zeros_like(bias[..., :size])))
    later = jax.lax.scan(step, first, length=positions, unroll=UNROLL)[1]
    return jnp.concatenate([jnp.concatenate(first, axis=-1)[None], jnp.concatenate(later, axis=-1)])
