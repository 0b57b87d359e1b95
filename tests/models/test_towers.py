import itertools

import jax
import numpy as np
import pytest

from mtl_jax.errors import UserError
from mtl_jax.losses import Clock, adversarial
from mtl_jax.losses.base import Statistics
from tests.harness import Harness
from tests.models import reference
from tests.tiny import tiny_config

MIX = ("books", "agreement", "stars", "brands", "kitchen")
COMBINATIONS = ["".join(c) for n in range(1, 6) for c in itertools.combinations("ABCDE", n)]
AS_THE_REFERENCE = {"tasks__brands__head": "softmax", "train__scale_losses": False}


def assert_equals_reference(harness, names):
    """The batch is padded in rows and in length, and the reference sees each example alone."""
    params, word_level = harness.random_params, harness.layout.tasks[names[0]].word_level
    group, batch = harness.batch(names)

    @jax.jit
    def compute(params):
        values = harness.values(params, group, batch)
        del values["objective"]
        return values, {} if word_level else harness.predict(params, group, batch)

    terms, outputs = compute(params)
    for k, name in enumerate(names):
        examples = [reference.example_terms(harness, params, name, number) for number in range(3)]
        assert set(terms) == set(examples[0]) - {"prediction"}
        for term, values in terms.items():
            count = batch.starts[k].sum() if word_level and term == "task" else 3
            expected = sum(example[term] for example in examples) / count
            atol = 1e-6 if term.startswith("statistic/") else 0  # Their entries can cancel to near 0.
            np.testing.assert_allclose(values[k], expected, rtol=2e-4, atol=atol, err_msg=f"{term} of {name}")
        for predicted in outputs.values():
            np.testing.assert_allclose(predicted[k, :3], [e["prediction"] for e in examples], atol=1e-4)


@pytest.mark.parametrize("names", [["books", "kitchen"], ["agreement"], ["stars"], ["brands"]])
def test_shared_private_equals_numpy(names):
    assert_equals_reference(Harness(tiny_config("shared-private", MIX, **AS_THE_REFERENCE)), names)


@pytest.mark.parametrize("name", ["kitchen", "agreement", "stars", "brands", "pos", "chunk", "parse"])
def test_all_mechanisms_together_equal_numpy(name):
    config = tiny_config("ABCDE", MIX, adversarial__form="fitted", **AS_THE_REFERENCE)
    assert_equals_reference(Harness(config), [name])


def test_gate_with_several_tasks_in_a_batch_and_raw_orthogonality_equal_numpy():
    assert_equals_reference(Harness(tiny_config("BD", orthogonality__form="raw")), ["books", "kitchen"])


def test_the_reversed_adversarial_loss_equals_numpy():
    config = tiny_config("E", MIX, adversarial__form="reversal", adversarial__memory=0)
    assert_equals_reference(Harness(config), ["agreement"])


def test_the_printed_label_embedding_equals_numpy():
    harness = Harness(tiny_config("C", ("books", "stars"), label_embedding__form="printed"))
    assert "label_offset" not in harness.random_params["tasks"]["books"]
    assert_equals_reference(harness, ["books"])


def gradients(harness, objective, names=None):
    def loss(params):
        batches = (
            harness.batch(own) for own in ([names] if names else harness.layout.tasks_by_group.values())
        )
        return sum(objective(harness.values(params, group, batch)).sum() for group, batch in batches)

    return jax.jit(jax.value_and_grad(loss))(harness.random_params)


def weighted(terms):
    return terms["objective"]


@pytest.mark.long
@pytest.mark.parametrize("letters", COMBINATIONS)
def test_shared_layers_of_each_combination(letters):
    expected = 3 if "A" in letters else 1 if set(letters) & set("DE") else 0
    parts = Harness(tiny_config(letters)).random_params
    assert [name for name in parts if name.startswith("shared_")] == [
        f"shared_{n + 1}" for n in range(expected)
    ]


@pytest.mark.long
@pytest.mark.parametrize("letters", ["BD", "CE", "ABCDE"])
def test_finite_loss_with_a_gradient_in_every_parameter(letters):
    # Three groups hold every kind of task; the gate's cost grows with the square of their number.
    harness = Harness(tiny_config(letters, ("books", "similarity", "brands")))
    loss, gradient = gradients(harness, weighted)
    assert np.isfinite(loss)
    for path, leaf in jax.tree.leaves_with_path(gradient):
        assert np.isfinite(leaf).all(), path
        assert np.any(leaf), path


def test_the_pos_loss_sends_no_gradient_above_layer_one():
    _, gradient = gradients(Harness(tiny_config("A")), weighted, ["pos"])
    tasks = gradient.pop("tasks")
    reached = {
        name
        for name, part in (gradient | tasks).items()
        if any(np.any(leaf) for leaf in jax.tree.leaves(part))
    }
    assert reached - {"marks", "shapes"} == {"embedding", "shared_1", "pos"}


def test_the_discriminator_descends_its_loss_and_the_shared_layer_ascends_it():
    harness = Harness(tiny_config("E", adversarial__form="reversal", adversarial__memory=0))
    _, gradient = gradients(harness, lambda terms: terms["adversarial"], ["books"])

    def loss(part, scale):
        params = jax.tree.map(np.float64, harness.random_params)
        params[part] = jax.tree.map(lambda p, g: p + scale * np.array(g), params[part], gradient[part])
        return np.mean(
            [reference.example_terms(harness, params, "books", n)["adversarial"] for n in range(3)]
        )

    for part, sign in (("regularisers/adversarial", 1), ("shared_1", -1)):
        slope = (loss(part, 1e-4) - loss(part, -1e-4)) / 2e-4
        squared_norm = sum(float((leaf**2).sum()) for leaf in jax.tree.leaves(gradient[part]))
        assert slope == pytest.approx(sign * squared_norm, rel=1e-3)


def test_any_subset_of_auxiliary_tasks():
    harness = Harness(tiny_config("A", auxiliary__tasks="parse"))
    assert [(task.name, task.level) for task in harness.layout.tasks.values() if task.auxiliary] == [
        ("parse", 3)
    ]
    assert harness.model.shared_layers == 3


def test_slh_gives_each_task_its_own_hierarchy():
    members = Harness(tiny_config("slh")).setup.spec.stages
    assert [member.layout.names for member in members] == [
        [n, "pos", "chunk", "parse"] for n in ("books", "kitchen")
    ]
    assert members[0].stack == members[1].stack  # So they share their compiled steps.


@pytest.mark.parametrize(
    ("method", "tasks", "reason"),
    [
        ("B", ["books"], "Add a second task"),
        ("E", ["books"], "Add a second task"),
        ("C", ["books", "brands"], "sentence-level"),
        ("A", ["pos"], "auxiliary task named pos"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(method, tasks, reason):
    with pytest.raises(UserError, match=reason):
        Harness(tiny_config(method, tasks))


@pytest.mark.parametrize(
    ("settings", "factor"),
    [({}, 0.25), ({"form": "fitted"}, 0.25), ({"form": "printed"}, 1), ({"ramp": False}, 1)],
)
def test_the_adversarys_weight_rises_with_the_square_of_progress(settings, factor):
    changes = {f"adversarial__{key}": value for key, value in settings.items()}
    regulariser = adversarial.from_config(tiny_config("E", **changes))
    assert regulariser.strength(Clock(50, 0.5, 0)) == factor


def test_the_logged_spread_is_the_standard_deviation_within_each_task():
    features = np.random.default_rng(0).normal(3, 0.5, (2, 40, 6))  # [tasks, rows, width]
    powers = np.stack([np.mean(features**power, 1) for power in range(3)], 1)
    _, logged = adversarial.Adversarial(0.1, True).update(
        {}, Statistics(np.arange(2), {"powers": powers}), {}, None
    )
    assert logged["shared_spread"] == pytest.approx(features.std(1).mean(), rel=1e-3)
