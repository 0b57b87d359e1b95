"""Linear discriminant analysis on running moments: a classifier that keeps up with moving features.

T classes, D features. A step brings vectors [K, B, S, D] of K different classes.
"""

import jax
import jax.numpy as jnp

State = dict[str, jax.Array]

# With means that move by a tenth a step, an adversary outruns the classifier and hides nothing.
MEAN_RATE, COVARIANCE_RATE = 0.3, 0.05
RIDGE = 0.05  # Of the mean variance.
_FIRST_VARIANCE = 0.01


def init(classes: int, width: int) -> State:
    """Returns the state of a classifier that has seen nothing."""
    return {
        "seen": jnp.zeros(classes),  # 1 once a class has been in a step.
        "means": jnp.zeros((classes, width)),
        "covariance": _FIRST_VARIANCE * jnp.eye(width),  # Within a class.
        "kernel": jnp.zeros((width, classes)),
        "bias": jnp.zeros(classes),
    }


def logits(state: State, vectors: jax.Array) -> jax.Array:
    """Returns the logits [..., T] of vectors [..., D], with all classes taken as equally likely."""
    scores = jnp.matmul(vectors, state["kernel"], precision="highest")
    return scores + jnp.broadcast_to(state["bias"], scores.shape)


def moments(
    state: State, classes: jax.Array, vectors: jax.Array, shares: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the sums of the offsets from each class's mean, [K, D], and of their outer products.

    `shares` [K, B, S] weigh the vectors.
    """
    offsets = vectors - jnp.asarray(state["means"])[classes][:, None, None]
    weighted = offsets * shares[..., None]
    return weighted.sum((1, 2)), jnp.einsum("kbsi,kbsj->kij", weighted, offsets, precision="highest")


def update(state: State, classes: jax.Array, shift: jax.Array, scatter: jax.Array) -> State:
    """Takes in the `moments` of a whole step, whose shares sum to 1 for each class, and fits anew."""
    known, seen = state["seen"][classes], state["seen"].at[classes].set(1)
    means = state["means"].at[classes].add(jnp.where(known, MEAN_RATE, 1)[:, None] * shift)
    change = (known[:, None, None] * (scatter - state["covariance"][None])).mean(0)
    covariance = state["covariance"] + COVARIANCE_RATE * change

    centre = (seen[:, None] * means).sum(0, keepdims=True) / seen.sum()
    offsets = seen[:, None] * (means - centre)
    ridge = (RIDGE * jnp.diag(covariance).mean() + 1e-6) * jnp.eye(len(covariance))
    kernel = jax.scipy.linalg.solve(covariance + ridge, offsets.T, assume_a="pos")
    bias = -((centre + offsets / 2) * kernel.T).sum(1)
    return {"seen": seen, "means": means, "covariance": covariance, "kernel": kernel, "bias": bias}
