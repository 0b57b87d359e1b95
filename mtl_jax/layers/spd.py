"""β-SPDNet: a recurrent network over symmetric positive definite matrices (Yang, Eq. 5 and 6)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.layers.metric import gaussian_metric
from mtl_jax.layers.small_scans import small_product, with_parallel_derivative
from mtl_jax.system.kernels import current_kernels

_Inputs = tuple[jax.Array, jax.Array]  # Each layer's diagonal and threshold.

_LEAST_THRESHOLD = 1e-4  # Keeps the matrices definite where the threshold's ReLU gives 0.
_FIRST_BIAS = 0.05  # Starts the ReLUs of Eq. 5 and 6 on their live side.
_SETTLED = 2e-5  # A change in an entry. It is above float32's rounding in an eigendecomposition.


def bimap(matrix: jax.Array, rotation: jax.Array, diagonal: jax.Array) -> jax.Array:
    """Eq. 5: W (X + diag(d)) Wᵀ. matrix and rotation [..., M, M], diagonal [..., M] -> [..., M, M]."""
    return _congruence(rotation, matrix + _diagonal_matrix(diagonal))


@jax.custom_jvp
def reeig(matrix: jax.Array, threshold: jax.Array) -> jax.Array:
    """Eq. 6: U max(τ, Σ) Uᵀ, where X = U Σ Uᵀ. matrix [..., M, M], threshold [...] -> [..., M, M].

    Its derivative is finite and right at repeated eigenvalues, where that of `jnp.linalg.eigh` is NaN.
    """
    values, vectors = jnp.linalg.eigh(matrix)
    return _compose(jnp.maximum(values, jnp.asarray(threshold)[..., None]), vectors)


@reeig.defjvp
def _reeig_derivative(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The Daleckii-Krein formula for a function f of a matrix: U (L ∘ (Uᵀ sym(dX) U)) Uᵀ.

    L[i, j] = (f(λi) - f(λj)) / (λi - λj), or the mean of the two slopes where the gap is within rounding.
    The map is its own adjoint, so JAX's transpose of it is the same formula applied to the gradient.
    """
    values, vectors = jnp.linalg.eigh(primals[0])
    threshold, threshold_change = jnp.asarray(primals[1])[..., None], jnp.asarray(tangents[1])[..., None]
    raised = jnp.maximum(values, threshold)
    slopes = (values > threshold).astype(values.dtype)

    gaps = values[..., :, None] - values[..., None, :]
    rounding = jnp.finfo(values.dtype).eps * jnp.max(jnp.abs(values), axis=-1)
    tied = jnp.abs(gaps) <= rounding[..., None, None]
    quotients = (raised[..., :, None] - raised[..., None, :]) / jnp.where(tied, 1, gaps)
    quotients = jnp.where(tied, (slopes[..., :, None] + slopes[..., None, :]) / 2, quotients)

    change = quotients * _congruence(vectors.mT, (tangents[0] + tangents[0].mT) / 2)
    change += _diagonal_matrix((1 - slopes) * threshold_change)
    return _compose(raised, vectors), _congruence(vectors, change)


class SPDNet(nn.Module):
    """M[n] = net(M[n-1], β[n]), starting from the Gaussian metric of the first β. One net per block.

    The net is `layers` pairs of BiMap and ReEig, and its result is rescaled to a mean eigenvalue of 1. The
    parameter `rotation` must stay orthogonal: train it with `mtl_jax.layers.stiefel.stiefel_sgd`.
    """

    blocks: int
    layers: int = 1
    first_diagonal: float = _FIRST_BIAS  # The larger, the sooner the recurrence forgets earlier positions.

    @nn.compact
    def __call__(self, beta: jax.Array) -> jax.Array:
        """beta [blocks, positions, M] -> metrics [blocks, positions, M, M]."""
        basis = beta.shape[-1]
        nets = (self.layers, self.blocks)
        rotation = self.param("rotation", lambda key: jnp.tile(jnp.eye(basis), (*nets, 1, 1)))
        diagonals = self._rectified("diagonal", beta, basis, self.first_diagonal)
        # One threshold for all eigenvalues: with one each, ReEig would jump wherever two of them cross.
        thresholds = self._rectified("threshold", beta, 1, _FIRST_BIAS)[..., 0] + _LEAST_THRESHOLD

        scan = _scan_in_few_launches if current_kernels().few_launches else _scan
        metrics = scan(rotation, _unit_scale(gaussian_metric(beta[:, 0])), (diagonals, thresholds))
        return jnp.swapaxes(metrics + metrics.mT, 0, 1) / 2

    def _rectified(self, name: str, beta: jax.Array, outputs: int, first_bias: float) -> jax.Array:
        """relu(Vβ + b), [positions, layers, blocks, outputs]."""
        nets = (self.layers, self.blocks)
        kernel = self.param(f"{name}_kernel", nn.initializers.normal(0.01), (*nets, beta.shape[-1], outputs))
        bias = self.param(f"{name}_bias", nn.initializers.constant(first_bias), (*nets, outputs))
        return nn.relu(jnp.einsum("bnm,lbmo->nlbo", beta, kernel, precision="highest") + bias[None])


def _step(rotation: jax.Array, metric: jax.Array, inputs: _Inputs) -> jax.Array:
    diagonal, threshold = inputs
    for layer in range(len(rotation)):
        metric = reeig(bimap(metric, rotation[layer], diagonal[layer]), threshold[layer])
    return _unit_scale(metric)


def _scan(rotation: jax.Array, first: jax.Array, inputs: _Inputs) -> jax.Array:
    """From `first` [blocks, M, M] to the metrics [positions, blocks, M, M]."""

    def step(metric: jax.Array, inputs: _Inputs) -> tuple[jax.Array, jax.Array]:
        metric = _step(rotation, metric, inputs)
        return metric, metric

    return jax.lax.scan(step, first, inputs)[1]


def _scan_in_few_launches(rotation: jax.Array, first: jax.Array, inputs: _Inputs) -> jax.Array:
    """As `_scan`, for accelerators."""
    shape = first.shape

    def flat_step(rotation: jax.Array, metric: jax.Array, inputs: _Inputs) -> jax.Array:
        return _step(rotation, metric.reshape(shape), inputs).reshape(metric.shape)

    metrics = _sweeps(*jax.lax.stop_gradient((rotation, first, inputs)))
    flat = jax.lax.collapse(metrics, 2), rotation, jax.lax.collapse(first, 1), inputs
    return with_parallel_derivative(flat_step, *flat).reshape(metrics.shape)


def _sweeps(rotation: jax.Array, first: jax.Array, inputs: _Inputs) -> jax.Array:
    """Returns what `_scan` does, by stepping all positions at once until none moves any more.

    After n sweeps the first n positions are exact. The recurrence soon forgets, so about 20 settle all of
    them, however many there are, and each sweep takes one batched `eigh`.
    """
    positions, step = len(inputs[0]), jax.vmap(_step, (None, 0, 0))

    def sweep(carry: tuple[int, jax.Array, jax.Array]) -> tuple[int, jax.Array, jax.Array]:
        done, _, before = carry
        metrics = step(rotation, jnp.concatenate([first[None], before[:-1]]), inputs)
        return done + 1, jnp.abs(metrics - before).max(), metrics

    start = (0, jnp.array(jnp.inf, first.dtype), jnp.broadcast_to(first, (positions, *first.shape)))
    return jax.lax.while_loop(lambda carry: (carry[0] < positions) & (carry[1] > _SETTLED), sweep, start)[2]


def _unit_scale(matrix: jax.Array) -> jax.Array:
    """Neither layer can lower the trace, and Eq. 8 would reward its growth without bound."""
    return matrix * (matrix.shape[-1] / jnp.trace(matrix, axis1=-2, axis2=-1))[..., None, None]


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    if current_kernels().few_launches:
        return small_product(left, right)
    return jnp.matmul(left, right, precision="highest")


def _congruence(outer: jax.Array, inner: jax.Array) -> jax.Array:
    return _product(_product(outer, inner), outer.mT)


def _compose(values: jax.Array, vectors: jax.Array) -> jax.Array:
    return _product(vectors * values[..., None, :], vectors.mT)


def _diagonal_matrix(diagonal: jax.Array) -> jax.Array:
    size = diagonal.shape[-1]
    return diagonal[..., None] * jnp.broadcast_to(
        jnp.eye(size, dtype=diagonal.dtype), (*diagonal.shape, size)
    )
