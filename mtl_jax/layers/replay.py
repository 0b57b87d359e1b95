"""Logistic regression on a replay memory of each class's latest batches, trained a few steps at a time.

T classes, D features. A step brings vectors [K, B, S, D] of K different classes.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.layers.discriminant import logits

State = dict[str, Any]

STEPS, LEARNING_RATE, RIDGE = 5, 1e-2, 1e-2
LEAST_SPREAD = 1e-2  # Standardising must not blow up a feature that is all but constant.


def init(classes: int, batches: int, batch_shape: tuple[int, int], width: int) -> State:
    """Returns an empty memory of `batches` batches for each class, with an untrained classifier."""
    layer = {"kernel": jnp.zeros((width, classes)), "bias": jnp.zeros(classes)}
    return {
        "vectors": jnp.zeros((classes, batches, *batch_shape, width)),
        "shares": jnp.zeros((classes, batches, *batch_shape)),  # 0 for padding, and until a slot is filled.
        "seen": jnp.zeros(classes, jnp.int32),
        "standardised": layer,
        "moments": optax.adam(LEARNING_RATE).init(layer),
        **layer,  # The same classifier, on features as they are.
    }


def update(state: State, classes: jax.Array, vectors: jax.Array, shares: jax.Array) -> State:
    """Puts each batch in place of its class's oldest, and trains once it has seen two classes."""
    oldest = state["seen"][classes] % state["shares"].shape[1]
    state = state | {
        "vectors": state["vectors"].at[classes, oldest].set(vectors),
        "shares": state["shares"].at[classes, oldest].set(shares),
        "seen": state["seen"].at[classes].add(1),
    }
    # With one class the kernel's gradient is only rounding, of which Adam would make whole steps.
    trained, ready = _train(state), jnp.count_nonzero(state["seen"]) > 1
    before = {name: state[name] for name in trained}
    return state | jax.tree.map(lambda new, old: jnp.where(ready, new, old), trained, before)


def _train(state: State) -> State:
    """Adam on the cross-entropy of all that is remembered, with every class counting the same."""
    width, classes = state["kernel"].shape
    shares = state["shares"].reshape(classes, -1)
    shares = (shares / jnp.maximum(shares.sum(1, keepdims=True), 1e-6)).ravel()
    shares, vectors = shares / shares.sum(), state["vectors"].reshape(-1, width)
    mean = shares @ vectors
    spread = jnp.sqrt(shares @ (vectors - mean[None]) ** 2 + LEAST_SPREAD**2)
    vectors = (vectors - mean[None]) / spread[None]
    truth = jnp.repeat(jnp.arange(classes), len(vectors) // classes)

    def loss(layer: State) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits(layer, vectors), truth)
        return losses @ shares + RIDGE * (layer["kernel"] ** 2).sum()

    def step(_: jax.Array, carry: Any) -> Any:
        updates, moments = optax.adam(LEARNING_RATE).update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), moments

    layer, moments = jax.lax.fori_loop(0, STEPS, step, (state["standardised"], state["moments"]))
    kernel = layer["kernel"] / spread[:, None]
    return {
        "standardised": layer,
        "moments": moments,
        "kernel": kernel,
        "bias": layer["bias"] - mean @ kernel,
    }
