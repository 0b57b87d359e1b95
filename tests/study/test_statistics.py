import numpy as np
import pytest
from scipy import stats

from mtl_jax.evaluation.statistics import Sample, contrast, difference, resample
from mtl_jax.metrics import weighted_scorer
from mtl_jax.tasks import Task

TASK = Task("task", "classification", labels=("no", "yes"), metrics=("accuracy",))


def scorers(right):
    """One for each row of right [seeds, examples]."""
    return [weighted_scorer(TASK, "accuracy", np.ones(len(row), int), row.astype(int)) for row in right]


def samples(*methods, resamples=200):
    given = {str(number): {"task": scorers(right)} for number, right in enumerate(methods)}
    found = resample(given, {"task": np.arange(methods[0].shape[1])}, resamples)
    return [own["task"] for own in found.values()]


def simulate(random, skills, seeds, examples, by_seed, by_method):
    """An answer is right if skill + seed's luck + example's ease + its fit to the method + chance > 0."""
    ease = random.normal(0, 1, examples)
    return [
        skill
        + random.normal(0, by_seed, (seeds, 1))
        + ease
        + random.normal(0, by_method, examples)
        + random.normal(0, 0.5, (seeds, examples))
        > 0
        for skill in skills
    ]


def true_accuracy(skill, by_seed, by_method):
    return stats.norm.cdf(skill / np.sqrt(by_seed**2 + 1 + by_method**2 + 0.5**2))


def coverage(seeds, examples, by_seed, by_method, trials):
    random = np.random.default_rng(0)
    gain = true_accuracy(1.3, by_seed, by_method) - true_accuracy(1.1, by_seed, by_method)
    hits = 0
    for _ in range(trials):
        low, high = difference(
            *samples(*simulate(random, (1.3, 1.1), seeds, examples, by_seed, by_method))
        ).interval()
        hits += low <= gain <= high
    return hits / trials


NOISES = {  # Seeds, examples, and the spreads of a seed's luck and of an example's fit to a method.
    "both": (3, 200, 0.1, 0.5),
    "mostly examples": (3, 100, 0.02, 0.7),
    "mostly seeds": (3, 300, 0.3, 0.2),
    "their interaction alone": (3, 200, 0.0, 0.0),
    "seeds twice the examples": (3, 400, 0.12, 0.3),
    "five seeds": (5, 200, 0.15, 0.4),
}


@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_covers_a_known_gain(noise):
    assert 0.93 <= coverage(*NOISES[noise], trials=1000) <= 0.98


def test_a_method_is_seldom_called_better_than_itself_under_other_seeds():
    random = np.random.default_rng(1)
    verdicts = []
    for _ in range(500):
        (right,) = simulate(random, (1.2,), 6, 200, 0.1, 0.5)
        verdicts.append(difference(*samples(right[:3], right[3:])).verdict())
    assert verdicts.count("better") <= 0.03 * 500
    assert verdicts.count("worse") <= 0.03 * 500


def test_the_same_runs_differ_by_noise():
    (right,) = simulate(np.random.default_rng(2), (1.2,), 3, 50, 0.2, 0.5)
    for rows, others in ((right, right[::-1]), (right[:1], right[:1])):
        found = difference(*samples(rows, others))
        assert (found.value, found.verdict(), found.p_value) == (0, "noise", 1)


def test_one_seed_gives_the_paired_t_interval():
    first, second = simulate(np.random.default_rng(3), (1.4, 1.0), 1, 150, 0, 0.5)
    expected = stats.ttest_rel(first[0].astype(float), second[0].astype(float))
    found = difference(*samples(first, second, resamples=20_000))
    np.testing.assert_allclose(found.interval(), expected.confidence_interval(), atol=1.5e-3)
    np.testing.assert_allclose(found.interval(5), expected.confidence_interval(0.99), atol=2e-3)


def test_a_weighted_sum_of_methods_gives_the_t_interval_of_the_examples_own_sums():
    methods, weights = simulate(np.random.default_rng(5), (1.4, 1.0, 1.2), 1, 150, 0, 0.5), (1, -2, 1)
    sums = sum(weight * right[0].astype(float) for weight, right in zip(weights, methods, strict=True))
    found = contrast(list(zip(weights, samples(*methods, resamples=20_000), strict=True)))
    np.testing.assert_allclose(found.interval(), stats.ttest_1samp(sums, 0).confidence_interval(), atol=3e-3)


def test_without_noise_from_examples_it_is_welchs_test():
    first, second = np.array([0.8, 0.83, 0.85]), np.array([0.7, 0.78, 0.74, 0.81])
    found = difference(*(Sample(scores, np.zeros((len(scores), 10)), 1000) for scores in (first, second)))
    expected = stats.ttest_ind(first, second, equal_var=False)
    np.testing.assert_allclose(found.interval(), expected.confidence_interval())
    assert found.p_value == pytest.approx(expected.pvalue)


def test_tasks_on_the_same_texts_do_not_count_as_more_evidence():
    first, second = simulate(np.random.default_rng(4), (1.4, 1.0), 1, 200, 0, 0.5)

    def error_of_the_mean(other_keys):
        given = {
            name: {"one": scorers(right), "two": scorers(right[:, ::-1])}
            for name, right in (("first", first), ("second", second))
        }
        found = resample(given, {"one": np.arange(200), "two": other_keys})
        return difference(*(Sample.mean_of(list(own.values())) for own in found.values())).error

    alone = difference(*samples(first, second, resamples=2000)).error
    assert error_of_the_mean(np.arange(200)[::-1]) == pytest.approx(alone)
    assert error_of_the_mean(np.arange(200, 400)) == pytest.approx(alone / np.sqrt(2), rel=0.07)
