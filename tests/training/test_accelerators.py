"""What can be shown of accelerators on a CPU."""

import re

import jax
import numpy as np
import pytest

from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.run import train
from mtl_jax.experiment.setup import Setup
from mtl_jax.system.devices import Devices
from mtl_jax.training import loop
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.step import Trainer
from tests.harness import corpus_of
from tests.runs.helpers import all_at_once, usual


@pytest.mark.parametrize("method", ["ABCDE", "htan-spd"])
def test_the_step_lowers_for_tpu_and_cuda(method):
    config = with_defaults(usual(method, train__schedule="all", model__dtype="bfloat16"))
    setup, devices = Setup.fresh(config, corpus_of(config)), Devices.local()
    trainer, loader = Trainer.from_config(setup.spec.stages[0], config), setup.data_loaders(4)[0]
    state = jax.eval_shape(trainer.init, loader.seed, setup.initial_params())
    traced = jax.jit(devices.spread(trainer.step)).trace(state, loader[0].replicated, loader[0].batches)
    after, report = traced.out_info
    floats = [
        leaf for leaf in jax.tree.leaves((after, report)) if jax.numpy.issubdtype(leaf.dtype, np.floating)
    ]
    assert {leaf.dtype.name for leaf in floats} == {"float32"}
    for platform in ("tpu", "cuda"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "all_reduce" in text
        assert re.search(r"dot_general.*xbf16>", text)
        calls = set(re.findall(r"custom_call @(\w+)", text))
        assert not [call for call in calls if "callback" in call or "lapack" in call]


@pytest.mark.parametrize("method", ["htan-spd", pytest.param("ABCDE", marks=pytest.mark.long)])
def test_steps_run_under_the_transfer_guard(method, tmp_path, monkeypatch):
    """No callback could guard a step alone, without the set-up and the scoring around it."""
    step = loop.Loop._take_step

    def guarded(self):
        with jax.transfer_guard("disallow"):
            step(self)
            with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):
                jax.numpy.negative(np.ones(1))

    monkeypatch.setattr(loop.Loop, "_take_step", guarded)
    assert train(all_at_once(method), tmp_path, devices=1)["train"]["steps"] == 12


def test_nothing_is_read_back_between_logging_steps(tmp_path, monkeypatch):
    """A CPU's guard lets reads pass, since they copy nothing. So the loop's reads are counted."""
    to_host, read_at, taken = loop.to_host, set(), []

    class Count(Callback):
        def on_step(self, loop):
            taken.append(loop.step)

    def watched(tree):
        read_at.add(taken[-1])
        return to_host(tree)

    monkeypatch.setattr(loop, "to_host", watched)
    train(usual(train__log_every=5, train__checkpoint_every=500), tmp_path, callbacks=[Count()])
    assert sorted(read_at) == [5, 10, 15, 20, 25, 30]


@pytest.mark.long
def test_bfloat16_scores_within_a_point_of_float32(real_data, tmp_path):
    config = Config(tasks={"chunks": TaskConfig(dataset="conll2000")})
    sizes = {"vectors": "none", "embedding_size": 48, "hidden_size": 48, "blocks": 1, "dropout": 0.2}
    config = override(config, {f"model.{key}": value for key, value in sizes.items()})
    config = override(config, {"train.epochs": 1, "train.learning_rate": 2e-2, "data.buckets": 2})
    full, half = (
        train(override(config, {"model.dtype": dtype}), tmp_path / dtype, devices=1)["test"]["chunks"]
        for dtype in ("float32", "bfloat16")
    )
    print(full, half)
    assert full["span_f1"] > 0.8
    assert half == pytest.approx(full, abs=0.01)
