import subprocess
import sys

import pydantic
import pytest

from mtl_jax.cli import COMMANDS, main
from mtl_jax.config import load_config
from mtl_jax.errors import UserError
from mtl_jax.experiment.resolve import with_defaults


def test_overrides_are_read_by_the_type_of_their_key():
    changes = {
        "method": "cab",
        "train.epochs": "3",
        "train.patience": "none",
        "train.decay": "none",
        "train.balancer_options.window": "5",
        "model.vectors": "none",
        "model.causal": "true",
        "auxiliary.tasks": "pos, parse",
        "tasks.books.label": "1",
        "tasks.books.text": "a,b",
        "tasks.books.class_weights.very.good": "2",
    }
    config = load_config("quickstart", changes)
    assert (config.method, config.auxiliary.tasks) == ("ABC", ("pos", "parse"))
    assert (config.train.epochs, config.train.patience, config.train.decay) == (3, None, "none")
    assert config.train.balancer_options == {"window": 5}
    assert (config.model.vectors, config.model.causal) == ("none", True)
    books = config.tasks["books"]
    assert (books.label, books.text, books.class_weights) == ("1", ("a", "b"), {"very.good": 2})


def test_a_users_treebank_replaces_the_default_one():
    treebank = load_config(None, {"auxiliary.treebank.path": "mine.conllu"}).auxiliary.treebank
    assert (treebank.path, treebank.dataset) == ("mine.conllu", None)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", "3", "Did you mean 'train.epochs'"),
        ("hidden_size", "3", "Did you mean 'model.hidden_size'"),
        ("tasks.bokos.weight", "2", "Did you mean 'books'"),
        ("tasks.books.wieght", "2", "Did you mean 'tasks.NAME.weight'"),
        ("train.epochs", "many", "train.epochs cannot be 'many'"),
        ("model.dropout", "1.5", "less than 1"),
        ("train.learning_rate", "nan", "finite"),
        ("method", "htan-sdp", "Did you mean 'htan-spd'"),
        ("method", "AAB", "each once"),
    ],
)
def test_a_wrong_key_or_value_is_refused(key, value, message):
    with pytest.raises(UserError, match=message):
        load_config("quickstart", {key: value})


def test_configs_are_frozen():
    with pytest.raises(pydantic.ValidationError):
        load_config().train.epochs = 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return Config(trian={})", r"mine.py, line 3: trian is not a config key. Did you mean 'train'"),
        ("return 1 / 0", "line 3: ZeroDivisionError"),
        ("return {}", "must define get_config"),
    ],
)
def test_a_faulty_config_file_is_named_with_its_line(body, message, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(f"from mtl_jax import Config\ndef get_config():\n    {body}\n")
    with pytest.raises(UserError, match=message):
        load_config(path)


def test_a_mistake_exits_with_status_2_and_leaves_no_folder(tmp_path, capsys):
    assert main(["train", "quikstart", "--workdir", str(tmp_path / "run")]) == 2
    assert "Did you mean 'quickstart'" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_help_imports_no_jax():
    script = f"""
import contextlib, sys
from mtl_jax.cli import main
for words in [[], *([command] for command in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
sys.exit("jax" in sys.modules)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert finished.stdout.count("usage: mtl-jax") == len(COMMANDS) + 1


@pytest.mark.parametrize(
    ("changes", "rate", "generators", "perturbation"),
    [
        ({}, 5e-3, 2e-3, 0.15),
        ({"train.learning_rate": 1e-3, "train.perturbation": 0}, 1e-3, 1e-3, 0),
        ({"model.block": "attention"}, 2e-3, 2e-3, 0),
        ({"model.pretrained": "some/encoder"}, 5e-5, 1e-3, 0),
    ],
)
def test_defaults_follow_the_kind_of_network(changes, rate, generators, perturbation):
    config = with_defaults(load_config(None, changes))
    assert (config.train.learning_rate, config.htan.learning_rate) == (rate, generators)
    assert config.train.perturbation == perturbation


def test_tasks_must_come_from_somewhere(capsys):
    assert main(["prepare", "--set", "seed=1"]) == 2
    assert "--task NAME=PATH" in capsys.readouterr().err
    assert main(["prepare", "--set", "tasks.books.dataset=synthetic/books"]) == 0
