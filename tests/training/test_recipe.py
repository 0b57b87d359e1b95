import numpy as np
import pytest
from scipy import stats

import mtl_jax
from mtl_jax.config import Config, TaskConfig, TrainConfig, override
from mtl_jax.config.overrides import given_keys
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.hub import load_token_table, load_tokenizer
from mtl_jax.data.languages import MULTILINGUAL
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.experiment.recipe import loss_scales, with_recipe
from mtl_jax.experiment.resolve import resolve
from mtl_jax.experiment.setup import Setup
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


def resolved(tasks=("books",), **changes):
    config = Config(tasks={name: TaskConfig(dataset=f"synthetic/{name}") for name in tasks})
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return resolve(override(config, {"model.vectors": "none"} | changes), on_cpu=True)


def loaders(**changes):
    config, corpus = vars(resolved(**changes)).values()
    return Setup.fresh(config, corpus).data_loaders(1)


def test_few_rows_get_enough_steps_and_each_model_its_own():
    few = {"tasks__books__max_rows": 40, "tasks": ("books", "kitchen")}
    for loader in [*loaders(**few), *loaders(**few, method="single-stack")]:
        epoch = loader.schedule.steps_per_epoch
        assert 1000 <= loader.steps < 1000 + epoch
        assert loader.eval_every % epoch == 0
        assert 10 <= loader.steps // loader.eval_every <= 20


@pytest.mark.parametrize(("key", "value", "steps"), [("epochs", 3, 6), ("max_steps", 500, 20)])
def test_a_length_that_was_given_is_kept(key, value, steps):
    (loader,) = loaders(tasks__books__max_rows=40, **{f"train__{key}": value})
    assert (loader.steps, loader.eval_every) == (steps, 2)


def test_meta_learning_gets_as_many_batches_and_then_fine_tuning():
    meta, *fine_tuning = loaders(tasks=("books", "kitchen"), train__algorithm="reptile")
    assert 1000 <= meta.steps * 8 * 5 < 1200
    assert [250 <= loader.steps < 300 for loader in fine_tuning] == [True, True]
    assert len(loaders(train__algorithm="reptile", train__epochs=2)) == 1


def test_short_texts_get_a_wider_network_unless_its_size_was_given():
    assert (resolved().config.model.hidden_size, resolved().config.model.blocks) == (128, 1)
    given = resolved(model__blocks=3).config
    assert (given.model.hidden_size, given.model.dropout, given.train.head_rate) == (64, 0.25, 1)


def test_the_kinds_losses_are_on_one_scale():
    corpus = resolved(("books", "kitchen", "mentions", "brands", "stars")).corpus
    labels = {name: rows.labels for name, rows in corpus.split("train").items()}

    def entropy(values):
        return stats.entropy(np.unique(values, return_counts=True)[1])

    guessing = {
        "books": (entropy(labels["books"]) + entropy(labels["kitchen"])) / 2,
        "mentions": sum(
            entropy([x in row for row in labels["mentions"]]) for x in corpus.tasks["mentions"].labels
        ),
        "brands": entropy(np.concatenate(labels["brands"]))
        / np.mean(list(map(len, labels["brands"]))) ** 0.5,
        "stars": 1,
    }
    scales = loss_scales(corpus)
    wanted = stats.gmean(list(guessing.values())) / np.array(list(guessing.values()))
    assert [scales[name] for name in guessing] == pytest.approx(np.clip(wanted, 10**-0.5, 10**0.5))
    assert scales["books"] == scales["kitchen"]
    assert loss_scales(corpus.only(["books", "kitchen"])) == {"books": 1, "kitchen": 1}


def test_the_step_gets_each_weight_times_its_scale():
    tasks = {"tasks": ("mentions", "brands"), "tasks__brands__weight": 3}
    scales = loss_scales(resolved(**tasks).corpus)
    scaled, plain = (
        loaders(**tasks, train__scale_losses=on)[0][0].replicated.task_weights for on in (True, False)
    )
    assert plain.tolist() == [1, 3]
    assert scaled.tolist() == pytest.approx([scales["mentions"], 3 * scales["brands"]])


THAI = ["ฉันชอบอาหารไทยมาก", "วันนี้อากาศไม่ดีเลย"]


@pytest.mark.long
def test_the_vectors_follow_the_language_and_keep_only_its_script(real_hub):
    try:
        whole = Tokenizer(load_tokenizer(MULTILINGUAL))
        table = load_token_table(MULTILINGUAL)
    except UserError as error:
        pytest.skip(str(error))
    rows = {"text": [f"{THAI[n % 2]} {n}" for n in range(40)], "label": ["a", "b"] * 20}
    config = Config(tasks={"thai": TaskConfig(train=rows)})
    assert resolve(config, on_cpu=True).config.model.pretrained == MULTILINGUAL
    setup = Setup.fresh(*vars(resolve(override(config, {"method": "hard"}), on_cpu=True)).values())
    assert len(setup.table) == setup.spec.vocabulary_size < 30_000
    unseen = ["โรงแรมนี้สะอาดและเงียบ"]
    ids, before = setup.spec.tokenizer.encode(unseen)[0], whole.encode(unseen)[0]
    assert list(map(setup.spec.tokenizer.backend.id_to_token, ids)) == list(
        map(whole.backend.id_to_token, before)
    )
    assert (
        np.corrcoef(np.diff(setup.table[ids], axis=0).ravel(), np.diff(table[before], axis=0).ravel())[0, 1]
        > 0.999
    )
