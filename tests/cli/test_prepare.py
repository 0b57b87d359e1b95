import pytest

from mtl_jax.cli import main

CONFIG = """
from mtl_jax import Config

def get_config():
    return Config.model_validate({
        "tasks": {"books": {"dataset": "amazon/books"}},
        "model": {"vectors": "glove.6B.50d"},
        "auxiliary": {"tasks": ["chunk"]},
    })
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("MTL_JAX_DATA", str(tmp_path))
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MTL_JAX_OFFLINE", "1")
    files = {
        "config.py": CONFIG,
        "fudan_mtl/books.task.train": "".join(f"{row % 2}\treview {row}\n" for row in range(210)),
        "fudan_mtl/books.task.test": "0\tdull\n1\tfine\n",
        "conll2000/train.txt": "".join(f"word{row} NN B-NP\nruns VBZ B-VP\n\n" for row in range(20)),
        "conll2000/test.txt": "other NN B-NP\n",
        "glove/glove.6B.50d.txt": "review 1 2\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return str(tmp_path / "config.py")


def test_prints_only_what_is_ready(config, tmp_path, capsys):
    books = "books: classification; 10 train, 200 dev, 2 test"
    vectors = f"vectors: {tmp_path / 'glove/glove.6B.50d.txt'}"
    assert main(["prepare", config]) == 0
    assert capsys.readouterr().out.splitlines() == [books, vectors]
    assert main(["prepare", config, "--set", "method=A"]) == 0
    assert capsys.readouterr().out.splitlines() == [books, "chunk: tagging; 18 train, 2 dev, 1 test", vectors]


def test_offline_it_says_which_file_to_put_where(config, tmp_path, capsys):
    assert main(["prepare", config, "--set", "tasks.books.dataset=amazon/toys"]) == 2
    assert f"put it in {tmp_path / 'fudan_mtl'} as toys_games.task.train" in capsys.readouterr().err
