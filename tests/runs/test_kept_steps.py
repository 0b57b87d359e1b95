"""Checkpoints for evaluation: `train.keep_every`, `--step`, plain Orbax, and the encoder for Transformers."""

import json

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.errors import UserError
from mtl_jax.runs.encoder_export import export_encoder
from mtl_jax.runs.logs import read_lines
from mtl_jax.runs.storage import open_store
from mtl_jax.training.loop import Loop
from mtl_jax.training.optimizer import learning_rates
from tests.runs.helpers import checkpoints
from tests.tiny import tiny_config, write_tiny_bert


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its best step is 4 of 12."""
    folder, evaluate = tmp_path_factory.mktemp("run"), Loop._evaluate
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "_evaluate", lambda loop: evaluate(loop) | {"dev": 1 - abs(loop.step - 4) / 100})
        config = tiny_config(train__keep_every=3, train__eval_every=2, train__patience=None)
        mtl_jax.train(config, folder, devices=1)
    return folder


def test_the_kept_steps_stay_beside_the_best_and_the_latest(run):
    assert checkpoints(run).steps() == [12, 10, 9, 6, 4, 3]


def test_plain_orbax_finds_the_best_step(run):
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["dev"], read_only=True)
    with ocp.CheckpointManager(run / "checkpoints", options=options) as manager:
        assert (manager.best_step(), manager.latest_step()) == (4, 12)
        params = manager.restore(4, args=ocp.args.Composite(params=ocp.args.PyTreeRestore())).params
    jax.tree.map(np.testing.assert_array_equal, params, mtl_jax.load(run).variables["params"])


def test_a_step_is_evaluated_and_exported(run, tmp_path, capsys):
    assert main(["evaluate", str(run), "--step", "6", "--split", "dev", "--json"]) == 0
    (line,) = (line for line in read_lines(open_store(run)) if line["step"] == 6)
    assert json.loads(capsys.readouterr().out)["dev"]["books"]["matthews"] == line["dev/books/matthews"]
    assert main(["export", str(run), "--step", "6", "--out", str(tmp_path / "six")]) == 0
    six, best = (mtl_jax.load(run, step=step) for step in (6, 4))
    assert (
        mtl_jax.load(tmp_path / "six").predict_all(["fine"])
        == six.predict_all(["fine"])
        != best.predict_all(["fine"])
    )
    assert (six.tasks["books"].temperature, best.tasks) == (None, mtl_jax.load(run).tasks)
    assert main(["evaluate", str(run), "--step", "5"]) == 2
    assert "only of 3, 4, 6, 9, 10, 12" in capsys.readouterr().err
    with pytest.raises(UserError, match="no checkpoints by step"):
        mtl_jax.load(tmp_path / "six", step=6)


def test_the_log_has_the_rate_and_the_speed(run):
    rates = learning_rates(tiny_config().train, 12)
    for line in read_lines(open_store(run)):
        assert line["learning_rate"] == pytest.approx(rates[line["step"] - 1], rel=1e-5)
        # Two directions of an LSTM with 4 units on 6 inputs, and one head.
        weights = 2 * 16 * (6 + 4 + 1) + 2 * (16 + 1)
        assert line["speed/model_tflops"] == pytest.approx(
            6e-12 * weights * line["speed/tokens_per_second"], rel=2e-3
        )
        assert line["speed/step_seconds"] > 0


@pytest.mark.long
def test_transformers_loads_the_fine_tuned_encoder(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    config = tiny_config(model__pretrained=str(write_tiny_bert(tmp_path / "bert")), train__max_steps=4)
    mtl_jax.train(config, tmp_path / "run", devices=1)
    assert (
        main(["export", str(tmp_path / "run"), "--format", "transformers", "--out", str(tmp_path / "out")])
        == 0
    )
    theirs, report = transformers.AutoModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    model, inputs = (
        mtl_jax.load(tmp_path / "run"),
        transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("fine book", return_tensors="pt"),
    )
    arrays = model.tokenize("books", ["fine book"])
    assert arrays["tokens"].tolist() == inputs["input_ids"].tolist()
    batch = model.module.batch(arrays["tokens"], arrays["mask"], "books")
    ours = model.module.apply(model.variables, batch, "books", method="forward").activations["words"]
    with torch.no_grad():
        np.testing.assert_allclose(theirs(**inputs).last_hidden_state, ours, atol=1e-5)
        assert not np.allclose(
            transformers.AutoModel.from_pretrained(tmp_path / "bert")(**inputs).last_hidden_state,
            ours,
            atol=1e-3,
        )


def test_a_bilstm_is_no_transformers_model(run, tmp_path):
    with pytest.raises(UserError, match="no pretrained encoder"):
        export_encoder(run, tmp_path)
