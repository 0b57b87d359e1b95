import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import optimize, special

from mtl_jax.errors import UserError
from mtl_jax.training import balancers
from mtl_jax.training.balancers import get_balancer, register_balancer

NAMES = ["fixed", "uncertainty", "dwa", "gradnorm", "mgda", "pcgrad", "cagrad", "famo"]
OPTIONS = {"dwa": {"window": 2}, "uncertainty": {"learning_rate": 0.1}, "gradnorm": {"learning_rate": 0.1}}
LOSSES = np.random.default_rng(0).uniform(0.2, 3, (9, 3))  # [steps, T]
GRADIENTS = np.random.default_rng(1).normal(size=(9, 3, 4))  # [steps, T, parameters]


@functools.cache
def compiled(name):
    balancer = get_balancer(name, OPTIONS.get(name, {}))
    return balancer, jax.jit(balancer.init, static_argnums=0), jax.jit(balancer.update)


def run(name, losses, gradients, present=None):
    """Each step's shared weights [steps, T], own weights and state."""
    balancer, init, update = compiled(name)
    present = np.ones(np.shape(losses), bool) if present is None else present
    state, steps = init(len(losses[0])), []
    for step, (loss, gradient, held) in enumerate(zip(losses, gradients, present, strict=True)):
        gram = np.float32(gradient @ gradient.T) if balancer.needs_gradients else None
        weights, state = update(state, np.float32(loss), held, gram, np.uint32([0, step]))
        steps.append((*weights, state))
    shared, own, states = zip(*steps, strict=True)
    return np.array(shared), np.array(own), states


def adam_step(history):
    """Adam's direction, from all the gradients so far."""
    ages = np.arange(len(history))[::-1]
    mean, square = np.average(history, 0, 0.9**ages), np.average(np.square(history), 0, 0.999**ages)
    return mean / (np.sqrt(square) + 1e-8)


def slope(function, point):
    return np.array([function(point + nudge) - function(point - nudge) for nudge in 1e-6 * np.eye(3)]) / 2e-6


def assert_weights(name, expected):
    shared, own, _ = run(name, LOSSES, GRADIENTS)
    np.testing.assert_allclose(shared, expected, rtol=2e-4)
    np.testing.assert_array_equal(own, shared)


def test_fixed():
    assert_weights("fixed", np.ones((9, 3)))


def test_uncertainty_descends_its_objective():
    log_variance, history, expected = np.zeros(3), [], []
    for losses in LOSSES:
        expected.append(np.exp(-log_variance))
        history.append(slope(lambda s, losses=losses: np.sum(losses / np.exp(s) + s), log_variance))
        log_variance = log_variance - 0.1 * adam_step(history)
    assert_weights("uncertainty", expected)


def test_uncertainty_settles_at_the_inverse_loss_within_bounds():
    shared, _, _ = run("uncertainty", np.tile([0.5, 4, 1e-6], (600, 1)), [None] * 600)
    np.testing.assert_allclose(shared[-1], [2, 0.25, 100], rtol=1e-2)


def test_dwa_follows_the_ratio_of_the_last_two_windows():
    means = LOSSES[:8].reshape(4, 2, 3).mean(1)
    ratios = [means[step // 2 - 1] / means[step // 2 - 2] if step >= 4 else np.ones(3) for step in range(9)]
    assert_weights("dwa", 3 * special.softmax(np.array(ratios) / 2, axis=1))


def test_gradnorm_descends_its_objective():
    weights, history, expected = np.ones(3), [], []
    for losses, norms in zip(LOSSES, np.linalg.norm(GRADIENTS, axis=2), strict=True):
        expected.append(weights)
        progress = losses / LOSSES[0]
        target = np.mean(weights * norms) * (progress / progress.mean()) ** 1.5
        history.append(slope(lambda w, norms=norms, target=target: np.abs(w * norms - target).sum(), weights))
        weights = weights - 0.1 * adam_step(history)
        weights = weights / weights.mean()
    assert_weights("gradnorm", expected)


def test_famo_follows_the_change_in_log_loss():
    logits, history, expected = np.zeros(3), [], [np.ones(3)]
    for step, losses in enumerate(LOSSES[:-1]):
        if step:
            gains = np.log(LOSSES[step - 1] / losses)
            history.append(slope(lambda x, gains=gains: special.softmax(x) @ gains, logits) + 0.001 * logits)
            logits = logits - 0.025 * adam_step(history)
        weights = special.softmax(logits) / losses
        expected.append(weights / weights.mean())
    assert_weights("famo", expected)


def uneven_gradients(tasks):
    random = np.random.default_rng(tasks)
    common = random.normal(size=(8, 1, tasks + 2)) * random.normal(size=(8, tasks, 1))
    return (random.normal(size=(8, tasks, tasks + 2)) + common) * 10 ** random.uniform(-1, 1, (8, tasks, 1))


@pytest.mark.parametrize("tasks", [3, 16])
def test_mgda_finds_the_shortest_point_of_the_hull(tasks):
    gradients = uneven_gradients(tasks)
    shared, own, _ = run("mgda", np.ones((8, tasks)), gradients * 1e-6)
    for weights, gradient in zip(shared, gradients, strict=True):
        # The least-norm point is a non-negative least-squares problem, up to scale.
        solution = optimize.nnls(np.vstack([gradient.T, np.ones(tasks)]), np.eye(tasks + 3)[-1])[0]
        np.testing.assert_allclose(weights / tasks, solution / solution.sum(), atol=2e-3)
    np.testing.assert_array_equal(own, 1)


def test_mgda_copes_with_aligned_gradients_of_very_different_lengths():
    random = np.random.default_rng(0)
    aligned = random.normal(size=(20, 16, 50)) + 3 * random.normal(size=(20, 16, 2)) @ random.normal(
        size=(2, 50)
    )
    gradients = aligned * 10 ** random.uniform(-2, 2, (20, 16, 1))
    for weights, gradient in zip(run("mgda", np.ones((20, 16)), gradients)[0], gradients, strict=True):
        solution = optimize.nnls(np.vstack([gradient.T, np.ones(16)]), np.eye(51)[-1], maxiter=5000)[0]
        shortest = solution @ gradient / solution.sum()
        assert np.linalg.norm(weights @ gradient / 16 - shortest) < 0.02 * np.linalg.norm(shortest)


@pytest.mark.parametrize("tasks", [3, 16])
def test_cagrad_solves_the_primal_problem(tasks):
    gradients = uneven_gradients(tasks)
    shared, _, _ = run("cagrad", np.ones((8, tasks)), gradients)
    for weights, gradient in zip(shared, gradients, strict=True):
        gradient = gradient / np.linalg.norm(gradient.mean(0))
        mean = gradient.mean(0)
        constraints = [  # x is the direction, followed by the least gain of any task.
            {"type": "ineq", "fun": lambda x, gradient=gradient: gradient @ x[:-1] - x[-1]},
            {"type": "ineq", "fun": lambda x, mean=mean: 0.4**2 - np.sum((x[:-1] - mean) ** 2)},
        ]
        start = np.append(mean, (gradient @ mean).min())
        best = optimize.minimize(lambda x: -x[-1], start, constraints=constraints, method="SLSQP", tol=1e-10)
        np.testing.assert_allclose(weights @ gradient * 1.4 / tasks, best.x[:-1], atol=5e-3)


def test_pcgrad_projects_in_every_order():
    gradients = np.array([[1.0, 0.2, 0.1], [-0.8, 1, 0], [-0.5, -0.9, 0.4]])

    def projected(task, order):
        vector = gradients[task]
        for other in gradients[list(order)]:
            if vector @ other < 0:
                vector = vector - (vector @ other) / (other @ other) * other
        return vector

    each = [[projected(i, order) for order in itertools.permutations({0, 1, 2} - {i})] for i in range(3)]
    possible = np.array([sum(choice) for choice in itertools.product(*each)])
    shared, _, _ = run("pcgrad", np.ones((60, 3)), [gradients] * 60)
    distances = np.linalg.norm((shared @ gradients)[:, None] - possible[None], axis=2)
    assert distances.min(1).max() < 1e-5
    assert distances.min(0).max() < 1e-5


@pytest.mark.parametrize("name", NAMES)
def test_zeros_and_opposites_stay_finite(name):
    opposite = np.array([[1.0, 0], [-1, 0], [0, 0]])
    gradients = [np.zeros((3, 2)), opposite, opposite * [[1], [3], [0]], np.ones((3, 2)) * 1e15] * 2
    losses = [[0, 0, 0], [1, 0, 2], [0, 0, 0], [1e9, 1e-12, 1]] * 2
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run(name, losses, gradients)))


@pytest.mark.parametrize("name", NAMES)
def test_one_task(name):
    shared, own, _ = run(name, LOSSES[:, :1], GRADIENTS[:, :1])
    assert np.isfinite(shared).all()
    if name != "uncertainty":
        np.testing.assert_allclose([shared, own], 1, rtol=1e-4)


@pytest.mark.parametrize("name", ["mgda", "cagrad", "pcgrad", "gradnorm", "famo"])
def test_a_task_of_weight_zero_does_not_stop_the_others(name):
    shared, _, _ = run(name, LOSSES * [1, 0, 0], GRADIENTS * [[1], [0], [0]])
    np.testing.assert_allclose(shared[:, 0], 1, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_an_absent_task_keeps_its_state(name):
    present = np.ones((9, 3), bool)
    present[5:, 1] = False
    _, _, states = run(name, LOSSES * present, GRADIENTS * present[..., None], present)
    for before, after in zip(jax.tree.leaves(states[4]), jax.tree.leaves(states[-1]), strict=True):
        assert np.asarray(before)[1] == np.asarray(after)[1]


@pytest.mark.parametrize("name", ["fixed", "uncertainty", "dwa", "famo"])
def test_weights_are_known_before_the_losses(name):
    shared, _, states = run(name, LOSSES, GRADIENTS)
    np.testing.assert_allclose(jax.jit(compiled(name)[0].weights)(states[-2]), shared[-1], rtol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_the_program_does_not_grow_with_the_tasks_and_keeps_the_state_as_it_was(name):
    balancer, init, update = compiled(name)

    def size(tasks):
        state, ones = init.eval_shape(tasks), np.ones(tasks, np.float32)
        gram = np.diag(ones) if balancer.needs_gradients else None
        traced = update.trace(state, ones, ones > 0, gram, np.uint32([0, 0]))
        form = functools.partial(jax.tree.map, lambda leaf: (leaf.shape, leaf.dtype, leaf.weak_type))
        assert form(traced.out_info[1]) == form(state)
        return str(traced.jaxpr).count(" = ")

    assert size(3) == size(16)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pcgard", {}, "Did you mean 'pcgrad'"),
        ("dwa", {"windows": 3}, "Did you mean 'window'"),
        ("mgda", {"radius": 3}, "takes none"),
        ("dwa", {"window": 2.5}, "window must be a whole number"),
        ("cagrad", {"radius": -1}, "radius must be between"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UserError, match=message):
        get_balancer(name, options)


def test_registering(monkeypatch):
    monkeypatch.setattr(balancers.BALANCERS, "_entries", dict(balancers.BALANCERS._entries))

    def mine(strict=0.0):
        return get_balancer("fixed", {})._replace(needs_all_tasks=bool(strict))

    register_balancer("mine", mine)
    register_balancer("mine", mine)
    assert get_balancer("mine", {"strict": 1}).needs_all_tasks
    with pytest.raises(UserError, match="already"):
        register_balancer("fixed", mine)
