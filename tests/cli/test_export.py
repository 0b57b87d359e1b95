import json
import shutil

import mtl_jax
from mtl_jax.cli import main
from tests.runs.helpers import contents, copy_of, results, trained, usual


def export(run, out):
    return main(["export", str(run), "--out", str(out)])


def test_an_export_of_independent_models_scores_as_its_run_and_can_be_replaced(tmp_path, capsys):
    single = trained(usual("single"))
    assert export(single, tmp_path) == 0
    tasks = json.loads((tmp_path / "functions.json").read_text())["tasks"]
    assert [task["weights"] for task in tasks.values()] == ["weights_0.safetensors", "weights_1.safetensors"]
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path), "--split", "test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"test": results(single)["test"]}

    (tmp_path / "notes.txt").write_text("mine")
    assert export(trained(usual()), tmp_path) == 0
    assert not (tmp_path / "weights_1.safetensors").exists()
    assert (tmp_path / "notes.txt").exists()
    ours, theirs = (
        mtl_jax.load(folder).predict("kitchen", ["dull"]) for folder in (tmp_path, trained(usual()))
    )
    assert ours == theirs


def test_mistakes_destroy_nothing(tmp_path, capsys):
    run, out = copy_of(usual(), tmp_path), tmp_path / "out"
    assert export(run, out) == 0
    shutil.rmtree(run / "checkpoints")
    before = contents(tmp_path)
    for source, target, said in (
        (run, run, "holds other files"),
        (run, tmp_path, "holds other files"),
        (out, out, "is an export already"),
        (run, out, "holds no checkpoint"),
        (tmp_path, out, "not a run"),
    ):
        assert export(source, target) == 2
        assert said in capsys.readouterr().err
    assert main(["train", "quickstart", "--workdir", str(out)]) == 2
    assert contents(tmp_path) == before

    (out / "weights_0.safetensors").write_bytes(b"short")
    assert main(["predict", str(out), "--task", "books", "--text", "dull"]) == 2
    assert "Export the run again" in capsys.readouterr().err
