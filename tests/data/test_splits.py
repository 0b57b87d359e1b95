"""Carving is stable, and no text has two roles."""

import collections
import csv
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtl_jax.config import Config, DataConfig, TaskConfig
from mtl_jax.data.examples import Examples
from mtl_jax.data.identity import canonical_text, text_keys
from mtl_jax.data.loading import load_tasks
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts
from mtl_jax.data.splits import carved_size
from mtl_jax.errors import UserError


def rows(numbers):
    return [
        (f"text number {at}", random.Random(at).choice("abc"), random.Random(-at).choice("xy"))
        for at in numbers
    ]


@pytest.fixture
def write(tmp_path):
    def write(name, table):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label", "topic"), *table])
        return str(tmp_path / f"{name}.csv")

    return write


def load(seen=NOTHING_SEEN, data=None, label="label", **files):
    config = Config(tasks={"a": TaskConfig(label=label, **files)}, data=DataConfig(**data or {}))
    return load_tasks(config, seen)["a"]


def roles(task):
    return {text: split for split, examples in task.splits.items() for text in examples.texts}


def moved(before, after):
    before, after = roles(before), roles(after)
    return np.mean([after[text] != split for text, split in before.items()])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Don't stop!", "do n't  STOP"),
        ('He said "no".', "he said `` no ''"),
        ("¿Qué tal?", "que\u0301 tal"),
        ("Straße…", "STRASSE..."),
        ("ＡＢＣ。", "abc"),
        ("zero\u200bwidth", "zero width"),
        ("❤\ufe0f", "❤"),
        (": )", ":)"),
    ],
)
def test_case_spacing_and_punctuation_make_no_other_text(first, second):
    assert canonical_text(first) == canonical_text(second)


def test_other_letters_emoji_or_symbols_do():
    texts = ["😀", "😡", ":)", ":(", "???", "!!!", "+", "→", "good 😀", "good 😡", "good", "कि", "की", ""]
    assert len(set(text_keys(Examples(texts)).tolist())) == len(texts)


@given(st.text(st.characters(max_codepoint=127)))
def test_the_quick_path_for_ascii_agrees_with_the_general_one(text):
    assert canonical_text(f"a{text}") + "é" == canonical_text(f"a{text}é")


def test_the_hashes_that_runs_store_never_change():
    assert text_keys(Examples(["Don't stop!"])).tolist() == [17850877309609232001]


@pytest.mark.parametrize("size", [300, 1650])
@pytest.mark.parametrize("seed", range(3))
def test_a_third_more_rows_move_few_texts(write, size, seed):
    before, after = (
        load(path=write("a", rows(range(n))), data={"split_seed": seed}) for n in (size, size * 4 // 3)
    )
    assert moved(before, after) < 0.05
    assert [len(part) for part in before.splits.values()] == [size * 8 // 10, size // 10, size // 10]


@pytest.mark.parametrize("texts", [10_000, 75_000, 100_000, 130_000, 1_000_000])
def test_the_limit_on_a_split_moves_few_texts_too(texts):
    before, after = (carved_size(n, "test", DataConfig()) / n for n in (texts, texts * 4 // 3))
    assert 2 * (before - after) < 0.035
    assert before * texts <= 10_000


def test_another_label_column_moves_none(write):
    table = [
        (text, label, topic if at % 3 == 0 else "")
        for at, (text, label, topic) in enumerate(rows(range(600)))
    ]
    path = write("a", table)
    assert moved(load(path=path, label="topic"), load(path=path)) == 0


@pytest.mark.parametrize("seed", range(12))
def test_no_repeated_text_fills_a_split(write, seed):
    path = write(
        "a",
        rows(range(60)) + [(random.Random(at).choice(["Nothing.", "nothing"]), "a", "x") for at in range(40)],
    )
    task = load(path=path, data={"split_seed": seed})
    assert (len(task.splits["dev"]), len(task.splits["test"])) == (6, 6)


def test_training_rows_that_stand_in_dev_or_test_are_left_out_and_counted(write, caplog):
    shouted = [(f"{text.upper()}!", *labels) for text, *labels in rows(range(90, 130))]
    files = {"train": write("train", rows(range(100))), "test": write("test", shouted)}
    files["dev"] = write("dev", rows([*range(5), *range(125, 150)]))
    task = load(**files)
    assert {split: len(part) for split, part in task.splits.items()} == {"train": 85, "dev": 25, "test": 40}
    assert task.left_out == {"train": 15, "dev": 5}
    assert "left out 15 of 100 train rows" in caplog.text
    kept = load(**files, data={"overlap": "keep"})
    assert [len(part) for part in kept.splits.values()] == [100, 30, 40]


def test_a_training_file_that_is_the_test_file_is_refused(write):
    path = write("a", rows(range(50)))
    with pytest.raises(UserError, match=r"in dev or test too.*data\.overlap=keep"):
        load(train=path, dev=write("dev", rows(range(60, 70))), test=path)


def test_a_public_set_keeps_its_protocol(real_data):
    config = Config(tasks={"books": TaskConfig(dataset="amazon/books")})
    first = load_tasks(config)["books"]
    assert np.isin(first.keys["test"], first.keys["train"]).any()
    assert load_tasks(config, SeenTexts.of([first]))["books"].splits == first.splits
    assert load_tasks(Config(tasks=config.tasks, data=DataConfig(overlap="drop")))["books"].left_out["train"]


def test_no_test_split_is_carved_on_request(write):
    task = load(path=write("a", rows(range(100))), data={"test_fraction": 0})
    assert {split: len(part) for split, part in task.splits.items()} == {"train": 90, "dev": 10}


def test_dev_comes_out_of_test_after_a_model_that_learnt_dev(write):
    for files in (
        {"path": write("a", rows(range(200)))},
        {
            "train": write("t", rows(range(160))),
            "dev": write("d", rows(range(160, 180))),
            "test": write("e", rows(range(180, 200))),
        },
    ):
        first = load(**files)
        second = load(SeenTexts.of([first]).with_dev_trained_on(), **files)
        assert (len(second.splits["dev"]), len(second.splits["test"])) == (10, 10)
        assert {*second.splits["dev"].texts, *second.splits["test"].texts} == set(first.splits["test"].texts)


def test_a_file_of_nothing_but_seen_texts_is_refused(write):
    seen = SeenTexts.from_keys([text_keys(Examples([text for text, *_ in rows(range(50))]))])
    with pytest.raises(UserError, match="has seen all of them"):
        load(seen, path=write("a", rows(range(50))))


@pytest.mark.parametrize("seed", range(20))
def test_through_any_chain_no_seen_text_is_held_out(write, seed):
    """The oracle keeps the texts themselves, where the product keeps hashes."""
    draw, seen, trained, tuned, size = random.Random(seed), NOTHING_SEEN, set(), set(), 0
    for _ in range(5):
        size += draw.randint(60, 120)
        numbers = [at for at in range(size) if draw.random() < 0.9]
        table = [(draw.choice([text, f"{text.title()}."]), *labels) for text, *labels in rows(numbers)]
        files = {"train": write("train", table)}
        for split in draw.sample(["dev", "test"], draw.randint(0, 2)):
            files[split] = write(
                split, rows([*draw.sample(range(size), 10), *draw.sample(range(size, size + 60), 25)])
            )
        task = load(seen, {"split_seed": draw.randrange(5)}, draw.choice(["label", "topic"]), **files)
        texts = collections.defaultdict(set)
        for text, split in roles(task).items():
            texts[split].add(text.lower().rstrip("."))
        trained |= texts["train"]
        tuned |= texts["dev"]
        assert texts["dev"]
        assert not texts["dev"] & trained
        assert texts["test"]
        assert not texts["test"] & (trained | tuned)
        seen |= SeenTexts.of([task])
        if draw.random() < 0.3:
            seen, trained = seen.with_dev_trained_on(), trained | tuned
