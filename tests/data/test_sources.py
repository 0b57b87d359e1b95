import collections
import random

import pytest

from mtl_jax.config import AuxiliaryConfig, Config, DataConfig, TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.files import stored
from mtl_jax.data.loading import load_auxiliary, load_tasks
from mtl_jax.data.sources import local_files
from mtl_jax.errors import UserError


def rows(numbers, label=lambda at: "rare" if at % 5 == 0 else "common"):
    return [(f"text number {at}", label(at)) for at in numbers]


@pytest.fixture
def write(tmp_path):
    def write(name, rows, header="text,label"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return str(tmp_path / name)

    return write


def load(data=None, **tasks):
    entries = {name: TaskConfig(path=task) if isinstance(task, str) else task for name, task in tasks.items()}
    return load_tasks(Config(tasks=entries, data=data or DataConfig()))


def texts(task, *splits):
    return {text for split in splits for text in task.splits[split].texts}


def test_carves_a_tenth_each_and_loses_no_row(write):
    task = load(a=write("a.csv", rows(range(200))))["a"]
    assert [len(part) for part in task.splits.values()] == [160, 20, 20]
    pairs = [pair for part in task.splits.values() for pair in zip(part.texts, part.labels, strict=True)]
    assert sorted(pairs) == sorted(rows(range(200)))


def test_version_1_carves_a_stratified_tenth_each_and_loses_no_row(write):
    task = load(DataConfig(split_version=1), a=write("a.csv", rows(range(200))))["a"]
    counts = {split: collections.Counter(part.labels) for split, part in task.splits.items()}
    held_out = {"common": 16, "rare": 4}
    assert counts == {"train": {"common": 128, "rare": 32}, "dev": held_out, "test": held_out}
    pairs = [pair for part in task.splits.values() for pair in zip(part.texts, part.labels, strict=True)]
    assert sorted(pairs) == sorted(rows(range(200)))
    assert (task.kind, task.text_columns, task.label_column) == ("classification", ("text",), "label")


def test_splits_depend_on_the_split_seed_and_not_on_the_order_of_rows(write):
    clean = load(a=write("a.csv", rows(range(100))))
    assert load(a=write("b.csv", sorted(rows(range(100)), key=lambda row: row[1]))) == clean
    path = write("a.csv", rows(range(100)))
    assert load_tasks(Config(tasks={"a": TaskConfig(path=path)}, seed=5)) == clean
    assert texts(load(DataConfig(split_seed=1), a=path)["a"], "test") != texts(clean["a"], "test")


def test_fractions(write):
    task = load(DataConfig(dev_fraction=0.2, test_fraction=0.3), a=write("a.csv", rows(range(100))))["a"]
    assert [len(part) for part in task.splits.values()] == [50, 20, 30]


def test_max_rows_samples_each_split_and_says_so(write, caplog):
    def sampled(path, most):
        return load(a=TaskConfig(path=path, max_rows=most))["a"]

    path = write("a.csv", rows(range(200)))
    with caplog.at_level("INFO"):
        whole, fifty, ten = (sampled(path, most) for most in (None, 50, 10))
    assert [len(part) for part in fifty.splits.values()] == [50, 20, 20]
    assert [len(part) for part in ten.splits.values()] == [10, 10, 10]
    assert "tasks.a.max_rows keeps 10 rows each of 160 train, 20 dev, 20 test" in caplog.text
    for split, part in ten.splits.items():
        assert texts(ten, split) < texts(fifty, split) <= texts(whole, split)
        assert set(zip(part.texts, part.labels, strict=True)) < set(rows(range(200)))
    assert sampled(write("b.csv", rows(range(200))[::-1]), 10) == ten


def test_max_rows_samples_given_splits_by_the_split_seed(write):
    files = {
        split: write(f"{split}.csv", rows(range(at, at + 100)))
        for split, at in (("train", 0), ("dev", 100), ("test", 200))
    }
    first, second = (
        load(DataConfig(split_seed=seed), a=TaskConfig(**files, max_rows=30))["a"] for seed in (0, 1)
    )
    assert all(texts(first, split) != texts(second, split) for split in files)


def test_version_1_stratifies_scores_by_band(write):
    task = load(
        DataConfig(split_version=1), a=write("a.csv", rows(range(100), lambda at: at + 0.5), "text,score")
    )["a"]
    assert sorted(int(score // 10) for score in task.splits["test"].labels) == list(range(10))


def test_identical_texts_stay_together(write):
    shouted = [(text.upper().replace(" ", "  "), label) for text, label in rows(range(50))]
    task = load(a=write("a.csv", rows(range(50)) + shouted))["a"]
    for part in task.splits.values():
        assert set(collections.Counter(text.split()[-1] for text in part.texts).values()) == {2}


def test_every_class_keeps_a_training_row(write):
    path = write("a.csv", rows(range(60), lambda at: f"class{at}" if at < 40 else "usual"))
    assert len(set(load(a=path)["a"].splits["train"].labels)) == 41


def test_label_columns_become_tasks_with_one_split(write):
    table = [(f"text number {at}", "ab"[at % 2], at / 7 if at % 25 == 1 else "") for at in range(100)]
    path = write("a.csv", table, "text,topic,score")
    tasks = load(a=path)
    topic, score = tasks["a.topic"], tasks["a.score"]
    assert (topic.source, score.kind) == ("a", "regression")
    assert [sum(map(len, task.splits.values())) for task in tasks.values()] == [100, 4]
    assert all(texts(score, split) and texts(score, split) <= texts(topic, split) for split in score.splits)
    apart = load(s=TaskConfig(path=path, label="score"), t=TaskConfig(path=path, label="topic"))
    assert (apart["t"].splits, apart["s"].splits, apart["s"].source) == (topic.splits, score.splits, None)


@pytest.mark.parametrize("seed", range(5))
def test_no_task_trains_on_anothers_held_out_texts(write, tmp_path, seed):
    numbers = random.Random(seed).sample(range(300), 300)
    official = {"train": numbers[:40], "dev": numbers[40:50], "test": numbers[50:60]}
    for split, chosen in official.items():
        write(f"whole/{split}.csv", rows(chosen))
    write("partly/train.csv", rows(numbers[100:200]))
    write("partly/test.csv", rows(numbers[200:220]))
    entries = {
        "a": write("a.csv", rows(numbers[20:250])),
        "b": write("b.csv", rows(numbers[150:], lambda at: at % 3)),
        "whole": str(tmp_path / "whole"),
        "partly": str(tmp_path / "partly"),
    }
    tasks = load(**entries)
    trained = set().union(*(texts(task, "train") for task in tasks.values()))
    assert all(not trained & texts(task, "dev", "test") for task in tasks.values())
    for split, chosen in official.items():
        assert tasks["whole"].splits[split].texts == [text for text, _ in rows(chosen)]
    assert load(**dict(reversed(entries.items()))) == tasks


def test_a_folders_files_are_found_and_follow_the_training_file(write, tmp_path):
    write("set/my_train.csv", rows(range(50)))
    write("set/validation_matched.csv", [("RARE", "one more text"), ("Common", "and another")], "Label,Text")
    write("set/validation_mismatched.csv", rows([90]))
    write("set/.test.csv", [])
    write("set/README.md", [])
    task = load(a=str(tmp_path / "set"))["a"]
    assert list(task.splits) == ["train", "dev", "test", "dev_mismatched"]
    assert (task.splits["dev"].labels, len(task.splits["test"])) == (["rare", "common"], 5)


@pytest.mark.parametrize(("header", "label"), [("text,id", lambda at: at), ("text,label", lambda at: -1)])
def test_a_test_file_without_labels_is_never_scored(write, caplog, header, label):
    test = write("test.csv", rows(range(100, 110), label), header)
    task = load(a=TaskConfig(train=write("train.csv", rows(range(50))), test=test))["a"]
    assert texts(task, "test") < {text for text, _ in rows(range(50))}
    assert "has no labels, so it is not used" in caplog.text


def test_mistakes_name_the_tasks_own_key(write, tmp_path):
    write("two/train1.csv", rows(range(9)))
    write("two/train2.csv", rows(range(9)))
    cases = {
        str(tmp_path / "two"): r"several train files.*tasks\.mine\.train=",
        str(tmp_path): r"no file with 'train'.*tasks\.mine\.path=",
        str(tmp_path / "absent.csv"): "does not exist",
        write("few.csv", rows(range(2))): r"no dev rows.*tasks\.mine\.dev=",
        write("bare.csv", [("a b c",), ("d e f",)], "text"): r"no labels.*tasks\.mine\.label=",
    }
    for path, message in cases.items():
        with pytest.raises(UserError, match=message):
            load(mine=path)


def test_a_public_set_with_hidden_test_labels_is_tested_on_its_dev(monkeypatch):
    def part(numbers):
        return Examples(*map(list, zip(*rows(numbers), strict=True)))

    splits = {"train": part(range(100)), "dev": part(range(100, 110)), "dev_mismatched": part([200])}
    data = TaskData("classification", splits, metrics=("matthews",))
    monkeypatch.setattr("mtl_jax.data.public.load_public", lambda settings, view: data, raising=False)
    task = load(a=TaskConfig(dataset="glue/mnli"))["a"]
    assert (task.splits["test"], task.splits["test_mismatched"]) == (splits["dev"], splits["dev_mismatched"])
    assert (len(task.splits["train"]), len(task.splits["dev"]), task.metrics) == (90, 10, ("matthews",))


def test_auxiliary_tasks_from_a_users_files(tmp_path, write):
    treebank, chunks = tmp_path / "a.conllu", tmp_path / "chunks.txt"
    words = "1\ttext number\t_\tNOUN\t_\t_\t0\troot\t_\t_\n2\t{}\t_\tNUM\t_\t_\t1\tnummod\t_\t_\n\n"
    treebank.write_text("".join(words.format(at) for at in range(50)))
    chunks.write_text("".join(f"item NN B-NP\n{at} CD I-NP\n\n" for at in range(20)))
    auxiliary = AuxiliaryConfig(treebank=TaskConfig(path=str(treebank)), chunks=TaskConfig(path=str(chunks)))
    config = Config(tasks={"a": TaskConfig(path=write("a.csv", rows(range(70))))}, auxiliary=auxiliary)
    main = load_tasks(config)
    pos, chunk, parse = load_auxiliary(config, main).values()
    assert (pos.kind, chunk.kind, parse.kind) == ("tagging", "tagging", "parsing")
    assert (chunk.splits["dev"].labels[0], parse.splits["dev"].heads[0]) == (["B-NP", "I-NP"], [0, 1])
    assert pos.splits["test"].texts == parse.splits["test"].texts
    assert not {" ".join(words) for words in pos.splits["train"].texts} & texts(main["a"], "dev", "test")
    assert local_files(config) == {
        "tasks.a.path": tmp_path / "a.csv",
        "auxiliary.treebank.path": treebank,
        "auxiliary.chunks.path": chunks,
    }


def test_the_cache_replays_warnings_and_notices_changes_and_damage(write, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stored, "SMALLEST_CACHED", 0)
    path = write("a.csv", [*rows(range(50)), ("no label here", "")])
    first = load(a=path)
    with monkeypatch.context() as patch:
        patch.setattr(stored, "read_file", None)
        assert load(a=path) == first
    assert caplog.text.count("line 52: skipped, no label") == 2
    (entry,) = (tmp_path / "cache" / "files").iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert load(a=path) == first
    assert load(a=write("a.csv", rows(range(1, 51)))) != first
