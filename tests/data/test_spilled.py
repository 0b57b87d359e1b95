"""Tables that are too large for memory are read, split and tokenised as small ones are."""

import json

import numpy as np
import pytest

from mtl_jax.config import load_config
from mtl_jax.data import spilled
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.files import stored
from mtl_jax.data.tokens import preprocessor
from mtl_jax.errors import UserError
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.setup import Setup


def small_limits(monkeypatch):
    monkeypatch.setattr(spilled, "MOST_IN_MEMORY", 40)
    monkeypatch.setattr(stored, "SMALLEST_CACHED", 0)
    for module in (spilled, stored, preprocessor):
        monkeypatch.setattr(module, "CHUNK", 32)


def write_table(path):
    random, words = np.random.default_rng(0), ["grün", "tea", "日本", "cup", "of", "so", "good", "bad"]
    rows = [
        {"text": f"{' '.join(random.choice(words, 1 + n % 9))} {n}", "label": ["no", "yes", ""][n % 7 % 3]}
        for n in range(300)
    ]
    if path.suffix == ".jsonl":
        path.write_text(
            "".join(json.dumps(row | {"label": row["label"] and [row["label"], "x"]}) + "\n" for row in rows)
        )
    else:
        lines = [f"{row['text']},{row['label']}" for row in rows]
        path.write_text(
            "\n".join(["text,label", *lines[:99], "a stray, comma,yes", *lines[99:], "Total,299"])
        )


def prepared(path):
    config = with_defaults(load_config(None, {"tasks.a.path": str(path), "model.vectors": "none"}))
    corpus = Corpus.load(config)
    rows = Setup.fresh(config, corpus).training_rows["a"]
    texts = corpus.split("train")["a"].texts
    return type(texts), (
        corpus.fingerprints,
        rows.tokens.tolist(),
        rows.lengths.tolist(),
        texts[-1],
        texts[3:9:2],
    )


@pytest.mark.parametrize("name", ["table.csv", "table.jsonl"])
def test_a_table_on_the_disk_gives_the_rows_of_one_in_memory(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    write_table(path := tmp_path / name)
    form, expected = prepared(path)
    assert form is list
    small_limits(monkeypatch)
    assert prepared(path) == (spilled.MappedTexts, expected)
    with monkeypatch.context() as cached_only:
        cached_only.delattr(stored, "read_file")
        cached_only.delattr(preprocessor, "joined_on_disk")
        assert prepared(path) == (spilled.MappedTexts, expected)
    (tokens,) = (tmp_path / "cache/arrays").glob("*.arrow")
    content = bytearray(tokens.read_bytes())
    content[len(content) // 4] ^= 1
    tokens.unlink()
    tokens.write_bytes(content)
    assert prepared(path)[1] == expected


def test_a_cache_that_cannot_hold_large_data_is_explained(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "file"))
    small_limits(monkeypatch)
    with pytest.raises(UserError, match="set MTL_JAX_CACHE"):
        spilled.collect(range(100))
