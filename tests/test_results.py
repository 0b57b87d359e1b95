"""The results page, the scores that it is made from, and its verdicts."""

import functools
import importlib
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import mtl_jax
from benchmarks import results, studies
from benchmarks.archive import KEPT, RUNS, pack, unpack, unpacked
from benchmarks.claims import FAILS, HOLDS, NOT_TESTED, UNCONFIRMED, UNKNOWN, Claim, Gap
from benchmarks.keep import SAMPLES
from benchmarks.rows import kept_tables
from benchmarks.sizes import count, sizes
from benchmarks.studies import PLANS
from mtl_jax.config.loading import shipped_configs
from mtl_jax.config.overrides import flatten, with_fallbacks
from mtl_jax.configs import amazon, amazon_distilled, amazon_e5, amazon_minilm
from mtl_jax.data.corpus import Corpus
from mtl_jax.evaluation.statistics import Sample
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.methods import method_of
from mtl_jax.runs.folder import Folder
from mtl_jax.study import summarise
from mtl_jax.study.analysis.conclusion import conclude
from mtl_jax.study.folder import Study
from mtl_jax.study.plan import common_config
from tests.runs.helpers import contents
from tests.tiny import tiny_config

STUDIES = sorted(path.parent.name for path in KEPT.glob("*/study.json"))
_tables = functools.cache(kept_tables)
# Their defaults are newer than some kept runs. That the last two change no row is tested on the data.
NEWER = (
    *("label_embedding.form", "adversarial.memory", "train.joint_rows", "train.packing", "train.recipe"),
    *("model.word_shapes", "model.valid_tags", "train.scale_losses", "train.learn_label_names"),
    *("data.overlap", "data.split_version", "model.dtype", "model.attention_dropout"),
    *("model.pretrained_heads", "model.consistent_labels", "adversarial.ramp", "adversarial.form"),
)


def with_forms(shipped, kept):
    heads = [f"tasks.{name}.head" for name in shipped.tasks]
    return with_fallbacks(shipped, {key: flatten(kept)[key] for key in (*NEWER, *heads)})


def test_the_page_is_current():
    assert results.PAGE.read_text() == results.page(_tables()), "Run python -m benchmarks.results"


@pytest.mark.parametrize("name", [name for name in STUDIES if not (KEPT / name / SAMPLES).exists()])
def test_a_summary_follows_from_its_runs(name):
    kept, fresh = json.loads((KEPT / name / "summary.json").read_text()), summarise(unpacked(name))
    assert kept["methods"].keys() == fresh["methods"].keys()
    for method, own in fresh["methods"].items():
        assert kept["methods"][method]["scores"] == pytest.approx(own["scores"])
        assert kept["methods"][method]["gain_interval"] == pytest.approx(own["gain_interval"])


@pytest.mark.parametrize("name", [name for name in STUDIES if (KEPT / name / SAMPLES).exists()])
def test_kept_samples_have_the_scores_of_their_runs(name):
    for row in _tables()[name].values():
        runs = sorted(unpacked(name).glob(f"{row.arm}-seed*/results.json"))
        tests = [json.loads(path.read_text())["test"].values() for path in runs]
        scores = [np.mean([next(iter(task.values())) for task in test]) for test in tests]
        assert row.sample.scores == pytest.approx(scores)
        assert row.summary["scores"] == pytest.approx(scores)


@pytest.mark.parametrize("name", [name for name in STUDIES if name in shipped_configs()])
def test_a_study_has_the_settings_of_its_shipped_config(name):
    kept = Study.find(unpacked(name)).config
    assert kept == common_config(with_forms(mtl_jax.load_config(name), kept))


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in STUDIES if name in shipped_configs()])
def test_a_shipped_config_gives_the_rows_of_its_study(name, real_data):
    study, shipped = Study.find(unpacked(name)), mtl_jax.load_config(name)
    main = Corpus.load(shipped)
    for arm in {arm.config.method: arm for arm in study.arms.values()}.values():
        for seed in list(study.finished.get(arm.name, ()))[:1]:
            config = mtl_jax.config.override(shipped, {"method": arm.config.method})
            now, then = (
                method_of(config).corpus(config, main).fingerprints,
                Folder(study.run(arm, seed).store).fingerprints(),
            )
            assert then == {task: now[task] for task in then}


@pytest.mark.parametrize("name", ["amazon", "amazon_distilled", "amazon_e5", "amazon_minilm"])
def test_a_lone_run_has_the_settings_of_its_shipped_config(name):
    shipped = mtl_jax.load_config(name)
    if shipped.model.pretrained:
        shipped = mtl_jax.config.override(shipped, {"model.vectors": "none"})
    kept = Folder(unpacked(name) / "seed0").config()
    unused = {"auxiliary", "teacher"}  # These methods have no auxiliary tasks, and only a path's end is kept.
    assert kept.model_dump(exclude=unused) == with_defaults(with_forms(shipped, kept)).model_dump(
        exclude=unused
    )


def test_packing_loses_nothing_and_equal_runs_give_equal_bytes(tmp_path):
    pack(unpacked("uci"), tmp_path / "kept")
    unpack(tmp_path / "kept", tmp_path / "study")
    assert {path.name for path in (tmp_path / "kept").iterdir()} == {"study.json", "summary.json", RUNS}
    assert contents(tmp_path / "study") == contents(unpacked("uci"))
    pack(tmp_path / "study", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "kept")


def test_a_kept_study_is_extended_with_the_runs_that_it_lacks(tmp_path, monkeypatch):
    name, workdir = "overfitting_small", tmp_path / "workdir"
    partial = shutil.copytree(unpacked(name), tmp_path / "partial")
    shutil.rmtree(partial / "single-seed1")
    pack(partial, tmp_path / "kept" / name)

    def compare(command, check):
        """Stands in for training, with the run that was taken out."""
        assert 0 in Study.find(workdir).finished["single"]
        if command[command.index("--seeds") + 1] == "2":
            shutil.copytree(unpacked(name) / "single-seed1", workdir / "single-seed1")

    monkeypatch.setattr(studies, "KEPT", tmp_path / "kept")
    monkeypatch.setattr(studies, "subprocess", SimpleNamespace(run=compare))
    studies.train(name, workdir, ["single"], [])
    unpack(tmp_path / "kept" / name, tmp_path / "extended")
    assert list(Study.find(tmp_path / "extended").finished["single"]) == [0, 1]
    now, then = (
        json.loads((each / "summary.json").read_text()) for each in (tmp_path / "extended", KEPT / name)
    )
    assert now["methods"]["single"]["scores"] == pytest.approx(then["methods"]["single"]["scores"])


def _row(score, seed, learnt=("a", "b"), seeds=3):
    """Its score is known to within about 0.002."""
    shifts = np.random.default_rng(seed).normal(0, 0.001, (1, 500))
    sample = Sample(np.full(seeds, score), shifts.repeat(seeds, 0), 400)
    return SimpleNamespace(sample=sample, learnt=set(learnt))


def _verdict(table, count=1, margin=None):
    claim = Claim("", [Gap("study", "", {f"m{n}": 1, "base": -1}) for n in range(count)], margin)
    return claim.verdict(claim.measure({"study": table}, {}))


@pytest.mark.parametrize(
    ("gaps", "margin", "verdict"),
    [
        ([0.02, 0.01], None, HOLDS),
        ([0.02, 0.001], None, UNKNOWN),
        ([0.02, -0.001], None, UNKNOWN),
        ([0.02, -0.01], None, FAILS),
        ([0.02, None], None, NOT_TESTED),
        ([-0.02, None], None, FAILS),
        ([-0.002], 0.01, HOLDS),
        ([0.009], 0.01, UNKNOWN),
        ([0.02], 0.01, FAILS),
    ],
)
def test_verdicts(gaps, margin, verdict):
    table = {f"m{n}": _row(0.8 + gap, n) for n, gap in enumerate(gaps) if gap is not None}
    assert _verdict(table | {"base": _row(0.8, 9)}, len(gaps), margin) == verdict


@pytest.mark.parametrize("gap", [0.02, -0.02])
def test_one_seed_settles_no_claim(gap):
    assert _verdict({"m0": _row(0.8 + gap, 0, seeds=1), "base": _row(0.8, 9)}) == UNCONFIRMED


@pytest.mark.parametrize(("published", "inside"), [(82.1, True), (83, False)])
def test_a_claim_says_whether_the_published_gap_is_in_its_interval(published, inside):
    table, theirs = {"m": _row(0.82, 0), "base": _row(0.8, 1)}, {"m": published, "base": 80}
    assert Gap("study", "", {"m": 1, "base": -1}).measure(table, theirs, 1).holds_published is inside


@pytest.mark.parametrize(
    ("own", "rival", "verdict"),
    [("a", "ab", NOT_TESTED), ("ab", "a", NOT_TESTED), ("", "", NOT_TESTED), ("a", "a", FAILS)],
)
def test_a_gap_that_rests_on_a_failure_to_learn_is_not_tested(own, rival, verdict):
    assert _verdict({"m0": _row(0.7, 0, own), "base": _row(0.8, 1, rival)}) == verdict


@pytest.mark.parametrize("name", [name for name in STUDIES if name in PLANS])
def test_a_row_has_the_settings_that_all_its_seeds_preferred_on_dev(name):
    def dev(folder):
        run = Folder(folder)
        scores, tasks = json.loads((folder / "results.json").read_text())["dev"], run.tasks()
        return np.mean([scores[task][tasks[task].metric] for task in run.config().tasks])

    for method, row in _tables()[name].items():
        tried = [*unpacked(name).glob(f"{method}-seed0"), *unpacked(name).glob(f"{method},*-seed0")]
        assert row.tried == len(tried)
        arms = [[*unpacked(name).glob(f"{path.name[:-1]}*")] for path in tried]
        means = [np.mean([*map(dev, runs)]) for runs in arms if len(runs) == len(row.sample.scores)]
        assert row.summary["dev"] == pytest.approx(max(means))


def test_the_tags_of_a_word_level_study_are_not_kept():
    runs = [run for own in Study.find(unpacked("ewt_small")).finished.values() for run in own.values()]
    assert runs
    assert not any(tasks for run in runs for tasks in run.outcomes.values())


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
    if config in (amazon, amazon_e5):
        assert f"{score} mean test accuracy" in (KEPT.parents[1] / "README.md").read_text()


@pytest.mark.parametrize("name", [name for name in STUDIES if name in PLANS])
def test_a_studys_config_states_its_measured_scores(name):
    opening = " ".join(importlib.import_module(f"mtl_jax.configs.{name}").__doc__.split())
    stated = re.findall(r"(0\.\d{3}) for `?([\w-]+)", opening)
    assert stated
    assert stated == [(f"{_tables()[name][method].sample.mean:.3f}", method) for _, method in stated]
