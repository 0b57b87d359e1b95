"""Trains both papers' models as plain Flax modules, in a loop of your own, on two made-up tasks."""

import functools

import jax
import numpy as np
import optax

from mtl_jax.models import HTAN, SharedPrivate

random = np.random.default_rng(0)
tasks = {"parity": 2, "size": 5}  # Each task's number of classes.


def make_batch(task):
    tokens = random.integers(0, 20, (32, 6))
    mask = np.arange(6) < random.integers(1, 7, (32, 1))  # Padding goes on the right.
    return tokens, mask, tokens[:, 0] % 2 if task == "parity" else tokens[:, 0] // 4


@functools.partial(jax.jit, static_argnums=(0, 1))
def step(model, task, variables, state, batch, key):
    def loss(variables):
        return model.apply(variables, *batch, task=task, train=True, rngs={"dropout": key}, method="loss")

    updates, state = optimizer.update(jax.grad(loss)(variables), state)
    return optax.apply_updates(variables, updates), state


optimizer, accuracies = optax.adam(1e-2), []
for model in (
    SharedPrivate(tasks, vocabulary_size=20, embedding_size=16, hidden_size=16, mechanisms="BC"),
    HTAN(tasks, vocabulary_size=20, embedding_size=16, max_length=6),
):
    variables = jax.jit(model.init)(jax.random.key(0), *make_batch("size")[:2])  # Every task's parameters.
    state = optimizer.init(variables)
    for number in range(300):
        task = list(tasks)[number % 2]
        variables, state = step(model, task, variables, state, make_batch(task), jax.random.key(number))
    tokens, mask, labels = make_batch("size")
    logits = model.apply(variables, tokens, mask, task="size")  # [32, 5]
    accuracies.append(float(np.mean(logits.argmax(-1) == labels)))
print(accuracies)
