"""Uses HTAN's layers alone. Three tasks learn three functions, and the two that are alike end up close."""

import jax
import jax.numpy as jnp
import optax

from mtl_jax.layers.activation import adaptive_activation
from mtl_jax.layers.generators import ActivationGenerator
from mtl_jax.layers.metric import mean_distance, task_distances
from mtl_jax.losses.learned_metric import LearnedMetric

keys = jax.random.split(jax.random.key(0), 3)
hidden = jax.random.normal(keys[0], (3, 4, 10, 16))  # [tasks, batch, length, width]
targets = jnp.stack([jax.nn.relu(hidden[0]), jax.nn.silu(hidden[1]), -hidden[2]])

generator = ActivationGenerator(blocks=1, tasks=3, positions=10)
adversary, optimiser = LearnedMetric(every=4), optax.adam(1e-2)
tables, params = jax.jit(generator.init_with_output)(keys[1])
state = (params, optimiser.init(params), jax.jit(adversary.init)(keys[2], *tables))


def loss(params, metric):
    alpha, beta = generator.apply(params)  # [blocks, positions, tasks, 8], [blocks, positions, 8]
    outputs = adaptive_activation(hidden, alpha[0].swapaxes(0, 1), beta[0])
    return jnp.mean((outputs - targets) ** 2) + 0.01 * mean_distance(alpha, metric), (alpha, beta)


@jax.jit
def train_step(state, step):
    params, moments, learned = state
    gradients, tables = jax.grad(loss, has_aux=True)(params, learned["metric"])
    updates, moments = optimiser.update(gradients, moments)
    learned = adversary.update(learned, *tables, step)
    return (optax.apply_updates(params, updates), moments, learned), tables


for step in range(200):
    state, (alpha, beta) = train_step(state, step)
distances = task_distances(alpha, state[2]["metric"]).mean(axis=(0, 1))  # [tasks, tasks]
print(distances)
