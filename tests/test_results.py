"""The results page, the scores that it is made from, and its verdicts."""

import json

import numpy as np
import pytest

import mtl_jax
from benchmarks import results
from benchmarks.claims import FAILS, HOLDS, UNKNOWN, Claim, Gap
from benchmarks.keep import KEPT
from benchmarks.sizes import count, sizes
from mtl_jax.config.forms import with_forms
from mtl_jax.config.loading import shipped_configs
from mtl_jax.configs import amazon, amazon_distilled, amazon_e5, amazon_minilm
from mtl_jax.data.tokens.vocabulary import resolve_vectors
from mtl_jax.runs.folder import Folder
from mtl_jax.study import summarise
from mtl_jax.study.analysis.conclusion import conclude
from mtl_jax.study.analysis.statistics import Sample
from mtl_jax.study.folder import Study
from mtl_jax.study.plan import common_config
from mtl_jax.training.checks import with_defaults
from tests.tiny import tiny_config

STUDIES = sorted(path.parent.name for path in KEPT.glob("*/study.json"))


def test_the_page_is_current():
    assert results.PAGE.read_text() == results.page(), "Run python -m benchmarks.results"


@pytest.mark.parametrize("name", STUDIES)
def test_a_summary_follows_from_its_runs(name):
    kept, fresh = json.loads((KEPT / name / "summary.json").read_text()), summarise(KEPT / name)
    assert kept["methods"].keys() == fresh["methods"].keys()
    for method, own in fresh["methods"].items():
        assert kept["methods"][method]["scores"] == pytest.approx(own["scores"])
        assert kept["methods"][method]["gain_interval"] == pytest.approx(own["gain_interval"])


@pytest.mark.parametrize("name", [name for name in STUDIES if name in shipped_configs()])
def test_a_study_has_the_settings_of_its_shipped_config(name):
    kept = Study.find(KEPT / name).config
    assert kept == common_config(with_forms(mtl_jax.load_config(name), kept))


@pytest.mark.parametrize("name", ["amazon", "amazon_distilled", "amazon_e5", "amazon_minilm"])
def test_a_lone_run_has_the_settings_of_its_shipped_config(name):
    shipped = mtl_jax.load_config(name)
    shipped = mtl_jax.config.override(shipped, {"model.vectors": resolve_vectors(shipped.model)})
    kept = Folder(KEPT / name / "seed0").config()
    unused = {"auxiliary", "teacher"}  # These methods have no auxiliary tasks, and only a path's end is kept.
    assert kept.model_dump(exclude=unused) == with_defaults(with_forms(shipped, kept)).model_dump(
        exclude=unused
    )


def _verdict(gaps, margin=None):
    """Each gap is known to within about 0.003."""
    noise = np.random.default_rng(0).normal(0, 0.001, (len(gaps) + 1, 1, 500))
    own = {
        f"m{n}": Sample(np.array([0.8 + gap]), noise[n], 400) for n, gap in enumerate(gaps) if gap is not None
    }
    own["base"] = Sample(np.array([0.8]), noise[-1], 400)
    claim = Claim("", [Gap("study", "", {f"m{n}": 1, "base": -1}) for n in range(len(gaps))], margin)
    return claim.verdict(claim.measure({"study": own}, {}))


@pytest.mark.parametrize(
    ("gaps", "margin", "verdict"),
    [
        ([0.02, 0.01], None, HOLDS),
        ([0.02, 0.001], None, UNKNOWN),
        ([0.02, -0.001], None, UNKNOWN),
        ([0.02, -0.01], None, FAILS),
        ([0.02, None], None, UNKNOWN),
        ([-0.02, None], None, FAILS),
        ([-0.002], 0.01, HOLDS),
        ([0.009], 0.01, UNKNOWN),
        ([0.02], 0.01, FAILS),
    ],
)
def test_verdicts(gaps, margin, verdict):
    assert _verdict(gaps, margin) == verdict


def test_soft_sharing_is_counted_as_by_hand():
    lstm = 2 * 4 * 4 * (6 + 4 + 1)  # Directions, gates, units, and each unit's inputs.
    head = 2 * (16 + 1)
    assert count(tiny_config(), "hard", 3, 6) == lstm + 3 * head
    assert sizes(tiny_config(), 3, 6)["soft sharing"] == 4 * lstm + 3 * head


def test_the_conclusion_of_many_methods_lists_them_in_one_sentence():
    summary = json.loads((KEPT / "amazon_small" / "summary.json").read_text())
    (sentence,) = [part for part in " ".join(conclude(summary)).split(". ") if part.startswith("On average")]
    for name, own in summary["methods"].items():
        assert (f" {name} ({own['gain']:+.4f})" in sentence) == (own["verdict"] == "better")


@pytest.mark.parametrize("config", [amazon, amazon_distilled, amazon_e5, amazon_minilm])
def test_a_config_and_the_readme_state_the_measured_score(config):
    score = f"{results.lone_runs(config.__name__.rpartition('.')[2])['mean']:.3f}"
    assert f"accuracy {score}" in config.__doc__
    assert f"{score} mean test accuracy" in (KEPT.parent / "README.md").read_text()
