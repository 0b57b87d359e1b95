import dataclasses

import pytest

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import UserError
from mtl_jax.experiment.recipe import with_recipe
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.study import compare
from mtl_jax.study.outline import Outline, with_study_keys
from mtl_jax.study.plan import plan_arms
from tests.tiny import tiny_config


def plan(methods, grid=None, seeds=2, variants=None, **settings):
    config = with_study_keys(tiny_config(variants=variants or {}, **settings), methods, seeds, None, None)
    arms = Outline.of(config, grid).arms
    return {name: dataclasses.replace(arm, config=with_defaults(arm.config)) for name, arm in arms.items()}


def baselines(arms):
    return {name: arm.baseline for name, arm in arms.items()}


def test_each_method_gets_its_own_familys_baseline_once():
    arms = plan(["HTAN_SPD", "ba", "hard", "slh", "single", "hard"], seed=5)
    assert list(baselines(arms).items()) == [
        ("single-stack", "single-stack"),
        ("htan-spd", "single-stack"),
        ("single", "single"),
        ("AB", "single"),
        ("hard", "single-stack"),
        ("slh", "single"),
    ]
    assert arms["AB"].seeds == (5, 6)


def test_the_default_is_the_configs_method_if_it_shares():
    assert list(plan(None, method="ABC")) == ["single", "ABC"]
    assert list(plan(None, method="single")) == ["single-stack", "hard"]


def test_a_pretrained_encoder_has_one_baseline():
    arms = plan(["single-stack", "hard", "single"], model__pretrained="some/encoder")
    assert baselines(arms) == {"single": "single", "hard": "single"}


def test_a_baseline_sheds_what_it_would_refuse_or_suffer_from():
    arms = plan(["hard", "slh"], train__balancer="cagrad", tasks__books__weight=0.0)
    assert (arms["hard"].config.train.balancer, arms["hard"].config.tasks["books"].weight) == ("cagrad", 0)
    alone = arms["single-stack"].config
    assert (alone.train.balancer, alone.train.schedule, alone.tasks["books"].weight) == (
        "fixed",
        "sampled",
        1,
    )
    assert arms["slh"].config.train.balancer == "fixed"
    arms = plan(None, method="A", train__schedule="jmt")
    assert [arm.config.train.schedule for arm in arms.values()] == ["sampled", "jmt"]


def test_variants_and_grids_get_baselines_only_where_these_differ():
    variants = {
        "jmt": {"method": "A", "train.schedule": "jmt"},
        "wide": {"model.hidden_size": 9},
        "patient": {"method": "single", "train.patience": 9},
    }
    arms = plan(["jmt", "wide", "patient"], variants=variants)
    assert baselines(arms) == {
        "single": "single",
        "jmt": "single",
        "single-stack,model.hidden_size=9": "single-stack,model.hidden_size=9",
        "wide": "single-stack,model.hidden_size=9",
        "patient": "patient",
    }
    assert arms[arms["wide"].baseline].config.model.hidden_size == 9
    assert arms["patient"].config.train.patience == 9

    arms = plan(["hard"], {"train.balancer": ["fixed", "pcgrad"], "model.blocks": ["1", "3"]})
    assert len(arms) == 6
    arm = arms["hard,train.balancer=pcgrad,model.blocks=3"]
    assert (arm.config.train.schedule, arm.baseline) == ("all", "single-stack,model.blocks=3")
    assert arms[arm.baseline].config.model.blocks == 3


def test_any_name_gives_a_folder_of_its_own_inside_the_study():
    names = ["../up", "a/b", "a_b", "a b", ".x", "é" * 300, "é" * 301]
    arms = plan(names, variants={name: {} for name in names})
    folders = {arms[name].folder(0) for name in names}
    assert len(folders) == len(names)
    assert all("/" not in folder and folder[0] != "." and len(folder) < 130 for folder in folders)
    assert arms["single-stack"].folder(2) == "single-stack-seed2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["hadr"]}, "Did you mean 'hard'"),
        ({"methods": ["jtm"], "variants": {"jmt": {}}}, "Did you mean 'jmt'"),
        ({"methods": []}, "--methods is empty"),
        ({"methods": ["hard"], "seeds": 0}, "1 or more"),
        ({"methods": ["hard"], "variants": {"hard": {}}}, "name of a method"),
        ({"methods": ["other"], "variants": {"other": {"tasks.books.metric": "f1"}}}, "in common"),
        ({"methods": ["hard"], "grid": {"data.split_seed": [1, 2]}}, "in common"),
        ({"methods": ["hard"], "grid": {"method": ["A"]}}, "--methods"),
        ({"methods": ["hard"], "grid": {"model.blocks": []}}, "one value or more"),
        (
            {"methods": ["hard"], "grid": {"model.blocks": [1, 0]}},
            "hard,model.blocks=0: model.blocks cannot be",
        ),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        plan(**options)


def test_a_study_refuses_what_train_would_before_any_run(tmp_path):
    config = tiny_config(train__algorithm="maml", train__balancer="uncertainty")
    with pytest.raises(UserError, match="maml takes no balancer"):
        compare(config, tmp_path / "study")
    assert not (tmp_path / "study" / "study.json").exists()


def test_a_variant_keeps_a_name_that_a_method_took_later():
    config = tiny_config(variants={"frozen": {"model.train_vectors": False}})
    arm = plan_arms(config, ["frozen"], 1, {})["frozen"]
    assert (arm.config.method, arm.config.model.train_vectors) == ("hard", False)


def test_lora_is_compared_with_fine_tuning_its_own_encoder():
    arms = plan(["lora"])
    assert len({arm.config.model.pretrained for arm in arms.values()} - {None}) == 1
    assert [arm.config.method for arm in arms.values() if arm.config.model.pretrained] == ["single", "lora"]


def test_a_baseline_gets_the_recipes_steps_as_its_method_does():
    config = Config(tasks=tiny_config().tasks)
    arms = Outline.of(with_study_keys(config, ["hard", "ABC"], 1, None, None), None).arms
    corpus = Corpus.load(config)
    steps = {name: with_recipe(arm.config, corpus, True).train.min_steps for name, arm in arms.items()}
    assert steps == dict.fromkeys(["single-stack", "hard", "single", "ABC"], 1000)
