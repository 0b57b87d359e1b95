"""Runs that lack a record of their texts, as those of formats 1 and 2 do. Their labels are random."""

import shutil
import zlib

import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.identity import text_keys
from mtl_jax.experiment.history import texts_seen_before
from mtl_jax.experiment.resolve import resolve
from mtl_jax.runs.export import export
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import read_arrays, write_arrays
from tests.experiment.test_seen_texts import assert_chance, config_of, evaluate, rows, word, write
from tests.formats import carved
from tests.formats.samples import unpack

OLD = {"method": "tfidf", "data.split_version": 1, "data.overlap": "keep"}


def old_run(config, folder):
    mtl_jax.train(override(config, OLD), folder)
    (folder / "seen.npz").unlink()
    store, corpus = Folder(folder).store, Corpus.load(override(config, OLD))
    arrays = read_arrays(store, "predictions.npz")
    for number, (split, task) in enumerate(arrays["index"]):  # As those formats told texts apart.
        arrays[f"{number}_text_keys"] = [
            zlib.crc32(text.encode()) for text in corpus.split(split)[task].texts
        ]
    write_arrays(store, "predictions.npz", arrays)
    return folder


def test_resuming_on_moved_files_records_their_texts(tmp_path, monkeypatch):
    unpack("version2_carved", tmp_path)
    monkeypatch.chdir(tmp_path)
    shutil.move("books.csv", "moved.csv")
    mtl_jax.train(override(carved.config_of(), {"tasks.books.path": "moved.csv"}), "unfinished", devices=1)
    assert len(Folder("unfinished").seen_texts().train) > 300


def test_a_pair_that_shares_its_first_text_with_a_test_pair_is_not_taken_for_one(tmp_path):
    table = [(f"given {word(-at // 5)}", text, label) for at, (text, label) in enumerate(rows(range(751)))]
    header = ("premise", "hypothesis", "label")
    run = old_run(config_of(write(tmp_path / "a.csv", table[:-1], header), {}), tmp_path / "run")
    trained = text_keys(resolve(Folder(run).config(), on_cpu=True).corpus.split("train")["a"])
    write(tmp_path / "a.csv", table, header)
    student = config_of(tmp_path / "a.csv", {"teacher": str(run)})
    assert np.isin(trained, texts_seen_before(student).train).all()


@pytest.mark.parametrize("grown_first", [False, True])
def test_its_export_is_scored_on_no_training_row(tmp_path, capsys, grown_first):
    run = old_run(config_of(write(tmp_path / "a.csv", rows(range(600))), {}), tmp_path / "run")
    if grown_first:
        write(tmp_path / "a.csv", rows(range(700)))
    export(run, tmp_path / "export")
    report = evaluate(capsys, tmp_path / "export", "--file", write(tmp_path / "b.csv", rows(range(700))))
    assert report["seen_rows"]["a"] >= 540
    assert_chance(report["file"]["a"]["accuracy"], 700 - report["seen_rows"]["a"])


def test_an_export_that_knows_nothing_is_not_scored_on_its_own_changed_file(tmp_path, capsys):
    export(
        old_run(config_of(write(tmp_path / "a.csv", rows(range(200))), {}), tmp_path / "run"),
        tmp_path / "out",
    )
    (tmp_path / "out" / "seen.npz").unlink()
    assert (
        main(["evaluate", str(tmp_path / "out"), "--file", str(write(tmp_path / "a.csv", rows(range(210))))])
        == 2
    )
    assert "All 210 rows were seen" in capsys.readouterr().err


def test_it_is_continued_on_wholly_new_rows_when_its_file_is_gone(tmp_path):
    run = old_run(config_of(write(tmp_path / "a.csv", rows(range(200))), {}), tmp_path / "run")
    (tmp_path / "a.csv").unlink()
    config = config_of(write(tmp_path / "b.csv", rows(range(1000, 1400))), {"init_from": str(run)})
    assert len(resolve(config, on_cpu=True).corpus.split("test")["a"]) == 40


def test_test_rows_that_it_trained_on_get_a_split_without_them(tmp_path, capsys):
    train, test = (
        write(tmp_path / "a.csv", rows(range(600))),
        write(tmp_path / "b.csv", rows(range(300, 700))),
    )
    run = old_run(Config(tasks={"a": TaskConfig(train=train, test=test)}), tmp_path / "run")
    report = evaluate(capsys, run)
    assert report["test"]["a"]["accuracy"] > 0.5
    assert_chance(report["test_unseen"]["a"]["accuracy"], 100)


def test_an_old_study_keeps_its_rows_although_its_teacher_learnt_dev(tmp_path):
    config = override(config_of(write(tmp_path / "a.csv", rows(range(200))), {}), OLD)
    mtl_jax.train(override(config, {"train.folds": 3}), tmp_path / "teacher")
    taught = override(config, {"method": "hard", "teacher": str(tmp_path / "teacher")})
    assert (
        resolve(taught, on_cpu=True, download=False).corpus.fingerprints
        == Folder(tmp_path / "teacher").fingerprints()
    )
