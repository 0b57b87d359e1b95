import chex
import jax
import numpy as np
import optax
import pytest

from mtl_jax.layers.metric import gaussian_metric, mean_distance
from mtl_jax.losses.learned_metric import LearnedMetric

KEY = jax.random.key(0)
LEARNED = LearnedMetric(layers=1, learning_rate=1e-2, every=2)
update = jax.jit(LEARNED.update)


def tables(positions, tasks=4):
    """Tasks that differ by a fixed offset and by position, over knots that drift."""
    random = np.random.default_rng(0)
    alpha = random.normal(0, 0.3, (2, 1, tasks, 8)) + random.normal(0, 0.1, (2, positions, tasks, 8))
    beta = np.arange(-1, 1, 0.25) + random.normal(0, 0.02, (2, positions, 8)).cumsum(axis=1)
    return alpha.astype(np.float32), beta.astype(np.float32)


@pytest.fixture(scope="module")
def start():
    alpha, beta = tables(16)
    return jax.jit(LEARNED.init)(KEY, alpha, beta), alpha, beta


def test_updates_raise_the_objective_and_steps_between_change_nothing(start):
    state, alpha, beta = start
    states = [state]
    for step in range(10):
        states.append(update(states[-1], alpha, beta, step))
    chex.assert_trees_all_equal(states[1::2], states[2::2])
    assert np.all(np.diff([state["objective"] for state in states[1::2]]) > 0)
    for name in ("rotation", "diagonal_kernel", "diagonal_bias", "threshold_kernel", "threshold_bias"):
        assert not np.array_equal(states[-1]["params"][name], state["params"][name]), name


def test_each_player_moves_only_its_own_parameters(start):
    state, alpha, beta = start

    def network_loss(alpha, beta):
        new = LEARNED.update(state, alpha, beta, 0)
        return mean_distance(alpha, new["metric"]) + new["objective"], new["metric"]

    (to_alpha, to_beta), metric = jax.jit(jax.grad(network_loss, (0, 1), has_aux=True))(alpha, beta)
    # Nothing comes back through the SPDNet or its objective: the gradient is that under a constant metric.
    assert not np.any(to_beta)
    distance = jax.jit(jax.value_and_grad(mean_distance))
    before, expected = distance(alpha, metric)
    np.testing.assert_allclose(to_alpha, expected, atol=1e-7)
    assert distance(alpha - np.asarray(to_alpha), metric)[0] < before


def test_pmap_gives_the_same_state(start):
    state, alpha, beta = start
    mapped = jax.pmap(
        lambda _, *inputs: LEARNED.update(*inputs), in_axes=(0, None, None, None, None), out_axes=None
    )
    found = jax.device_get(mapped(np.zeros(2), state, alpha, beta, 0))
    chex.assert_trees_all_close(found, jax.device_get(update(state, alpha, beta, 0)), atol=1e-5)


def test_tasks_that_agree_leave_the_net_where_it_is(start):
    state, alpha, beta = start
    chex.assert_trees_all_close(
        update(state, np.ones_like(alpha), beta, 0)["params"], state["params"], atol=1e-6
    )


@pytest.mark.parametrize(
    ("steps", "positions", "layers", "learning_rate"),
    [
        (200, 16, 1, 1e-2),
        pytest.param(1000, 128, 1, 1e-2, marks=pytest.mark.long),
        pytest.param(1000, 64, 2, 1.0, marks=pytest.mark.long),
    ],
)
def test_a_long_game_keeps_metrics_definite_and_rotations_orthogonal(steps, positions, layers, learning_rate):
    learned, optimiser = LearnedMetric(layers, learning_rate, every=1), optax.adam(1e-2)
    wanted, beta = tables(positions)

    @jax.jit
    def play(state, alpha, optimiser_state):
        def loss(alpha):  # The first term stands for task losses that keep the tasks apart.
            return ((alpha - wanted) ** 2).sum(-1).mean() + 0.1 * mean_distance(alpha, state["metric"])

        updates, optimiser_state = optimiser.update(jax.grad(loss)(alpha), optimiser_state)
        alpha = optax.apply_updates(alpha, updates)
        return learned.update(state, alpha, beta, 0), alpha, optimiser_state

    game = (jax.jit(learned.init)(KEY, wanted, beta), wanted, optimiser.init(wanted))
    least, worst = np.inf, 0
    for _ in range(steps):
        game = play(*game)
        metric, rotation = (np.asarray(x, float) for x in (game[0]["metric"], game[0]["params"]["rotation"]))
        assert np.isfinite(metric).all()
        least = min(least, np.linalg.eigvalsh(metric).min())
        worst = max(worst, np.abs(rotation.mT @ rotation - np.eye(8)).max())
    print(f"least eigenvalue {least:.1e}, orthogonality error {worst:.1e}")
    assert least > 0
    assert worst < 1e-5
    traces = (np.trace(each, axis1=-2, axis2=-1) for each in (metric, gaussian_metric(beta)))
    np.testing.assert_allclose(*traces, rtol=1e-5)
    assert np.abs(rotation - np.eye(8)).max() > 0.01
