import pytest

import mtl_jax
from mtl_jax.config import Config, TaskConfig, TrainConfig, override
from mtl_jax.config.overrides import given_keys
from mtl_jax.data.corpus import Corpus
from mtl_jax.experiment.recipe import with_recipe
from mtl_jax.launch.inputs import Inputs
from mtl_jax.runs.migrations.json_files import stored_config


@pytest.fixture
def config(tiny_bert):
    return override(
        Config(tasks={"books": TaskConfig(dataset="synthetic/books")}), {"model.pretrained": str(tiny_bert)}
    )


def settings(config):
    return with_recipe(config, Corpus.load(config), on_cpu=True).train


def test_an_encoder_alone_gets_the_recipe_and_resumes_with_it(config, tmp_path):
    config = override(config, {"train.max_steps": 2, "data.buckets": 1})
    mtl_jax.train(config, tmp_path, devices=1)
    train = mtl_jax.load(tmp_path).config.train
    assert (train.learning_rate, train.layer_decay, train.batch_size) == (2e-4, 0.85, 16)
    assert (
        mtl_jax.train(override(config, {"train.max_steps": 3}), tmp_path, devices=1)["train"]["resumed_from"]
        == 2
    )


def test_a_key_that_was_given_stays_even_at_its_default(config):
    for given in (
        override(config, {"train.batch_size": 32}),
        config.model_copy(update={"train": TrainConfig(batch_size=32)}),
    ):
        train = settings(override(given, {"seed": 1}))
        assert (train.batch_size, train.warmup) == (32, 0.1)


def test_a_learning_rate_or_an_older_folder_turns_it_off(config):
    assert settings(override(config, {"train.learning_rate": 1e-4})).layer_decay == 1
    older = config.model_dump(exclude_defaults=True)
    assert settings(stored_config(older)).layer_decay == 1


def test_long_texts_go_in_two_halves_on_a_cpu(config):
    table = {"text": [f"{n} " + "word " * 200 for n in range(40)], "label": ["a", "b"] * 20}
    train = settings(config.model_copy(update={"tasks": {"long": TaskConfig(train=table)}}))
    assert (train.batch_size, train.accumulate) == (8, 2)


def test_a_launched_worker_sees_which_keys_were_given(config):
    sent = Inputs(override(config, {"train.epochs": 10})).config.model_dump_json(exclude_unset=True)
    assert given_keys(Config.model_validate_json(sent)) == given_keys(config) | {"train.epochs"}
