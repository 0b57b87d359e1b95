"""`mtl-jax plan`. The tests that compile need the extra `plan`: see `make test-plan`."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from mtl_jax.cli import main
from mtl_jax.cli.plan import describe
from mtl_jax.data import hub
from mtl_jax.errors import UserError
from mtl_jax.planning.accelerators import ACCELERATORS
from mtl_jax.planning.launches import count_launches, has_open_loop
from tests.runs.helpers import config_file
from tests.tiny import tiny_config

HAS_COMPILER = any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
compiles = pytest.mark.long if HAS_COMPILER else pytest.mark.skip(reason='needs pip install ".[plan]"')

HLO = """HloModule step

%fused (a: f32[2]) -> f32[2] {
  %a = f32[2]{0} parameter(0)
  ROOT %n = f32[2]{0} negate(%a)
}

%inner (a: (s32[], f32[2])) -> (s32[], f32[2]) {
  %a = (s32[], f32[2]{0}) parameter(0)
  %x = f32[2]{0} get-tuple-element(%a), index=1
  %f = f32[2]{0} fusion(%x), kind=kLoop, calls=%fused, metadata={op_name="jit(step)/while/body/add(x)"}
  %e = (f32[2]{0}, /*index=1*/s32[]) custom-call(%f), custom_call_target="eigh"
  ROOT %t = (s32[], f32[2]{0}) tuple(%i, %f)
}

%long (a: f32[2]) -> f32[2] {
  ROOT %w = (s32[], f32[2]{0}) while(%t), body=%inner, backend_config={"known_trip_count":{"n":"5"}}
}

%short (a: f32[2]) -> f32[2] {
  ROOT %c = f32[2]{0} copy(%a)
}

ENTRY %main (a: f32[2]) -> f32[2] {
  %k = f32[] constant(0)
  %b = f32[1,2]{1,0} bitcast(%a)
  %w = (s32[], f32[2]{0}) while(%t), body=%long, backend_config={"known_trip_count":{"n":"100"}}
  %either = f32[2]{0} conditional(%i, %a, %a), branch_computations={%short, %long}
  ROOT %called = f32[2]{0} call(%a), to_apply=%short
}
"""


def python(*words, **environment):
    done = subprocess.run(
        [sys.executable, *words], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done


def plan(*words, **environment):
    words = ("-m", "mtl_jax", "plan", *words, "--json")
    return json.loads(python(*words, XLA_FLAGS="", **environment).stdout)


def test_launches_are_counted_through_loops_branches_and_calls():
    assert count_launches(HLO) == 100 * 5 * 2 + 5 * 2 + 1
    assert count_launches(HLO, "shortest") == 100 * 5 * 2 + 1 + 1
    unknown = HLO.replace('"known_trip_count":{"n":"100"}', "")
    assert (count_launches(unknown), has_open_loop(unknown), has_open_loop(HLO)) == (21, True, False)


@pytest.mark.parametrize(
    ("name", "chips", "topology"),
    [("v5e", 1, "v5e:2x2"), ("v5e", 8, "v5e:2x4"), ("v6e", 16, "v6e:4x4"), ("v4", 8, "v4:2x2x2")],
)
def test_a_tpu_slice_holds_its_chips(name, chips, topology):
    assert ACCELERATORS[name].topology(chips) == topology


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--accelerator", "h10"], "Did you mean 'h100'"),
        (["--accelerator", "h100", "--devices", "0"], "positive"),
        (["--accelerator", "h100", "--dump", f"{__file__}/below"], "Name another folder"),
    ],
)
def test_mistakes_are_explained(words, advice, capsys):
    assert main(["plan", "quickstart", *words]) == 2
    assert advice in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "library", "extra"), [("h100", HAS_COMPILER, "plan"), ("v5e", False, "tpu")]
)
def test_a_missing_compiler_names_its_extra(name, library, extra):
    if library or importlib.util.find_spec("libtpu"):
        pytest.skip("the compiler is installed")
    with pytest.raises(UserError, match=rf"\[{extra}\]"):
        ACCELERATORS[name].devices(1)


@compiles
def test_amazon_takes_at_most_13000_launches(real_data, real_hub, tmp_path):
    try:
        hub.load_model_config("sentence-transformers/all-MiniLM-L6-v2")
    except UserError as error:
        pytest.skip(f"needs the hub: {error}")
    found = plan("amazon", "--accelerator", "h100", "--dump", str(tmp_path))
    scanned = 2 * 4 * found["length"]  # Two layers, forward and backward, and again for the perturbation.
    assert scanned == 4096
    assert 2 * scanned < found["kernel_launches"] <= min(13_000, 3 * scanned)
    assert found["kernel_launches"] == count_launches((tmp_path / "step.hlo").read_text())
    assert found["fits"]
    assert found["state_bytes"] < found["memory_bytes"] < 1e9


@compiles
@pytest.mark.parametrize(("method", "most"), [("ABCDE", 2_000), ("htan-spd", 700)])
def test_the_papers_models_compile_for_eight_h100s(method, most, tmp_path):
    config = config_file(tiny_config(method, train__schedule="all"), tmp_path)
    found = plan(config, "--accelerator", "h100", "--devices", "8", "--dump", str(tmp_path))
    hlo = (tmp_path / "step.hlo").read_text()
    assert "num_partitions=8" in hlo
    assert " all-reduce" in hlo
    assert found["fits"]
    assert found["kernel_launches"] <= most


@compiles
def test_a_step_that_does_not_fit_gets_a_batch_that_does(tmp_path):
    keys = {"train__batch_size": 4096, "train__deterministic": True, "model__block": "attention"}
    words = (config_file(tiny_config(**keys), tmp_path), "--accelerator", "a100")
    found = plan(*words, XLA_PYTHON_CLIENT_MEM_FRACTION="0.001")
    assert not found["fits"]
    assert found["instead"]["memory_bytes"] <= found["usable_bytes"] < found["memory_bytes"]
    size, accumulate = found["instead"]["set"].values()
    assert size * accumulate == 4096
    assert f"--set train.batch_size={size} --set train.accumulate={accumulate}" in describe(found)


@compiles
def test_a_machine_without_a_gpu_keeps_the_cpus_settings():
    program = "import os, jax, mtl_jax; del os.environ['XLA_FLAGS']; mtl_jax.configure(); "
    done = python("-c", program + "print(jax.default_backend(), os.environ.get('XLA_FLAGS'))")
    if not done.stdout.startswith("cpu"):
        pytest.skip("this machine has a GPU")
    assert not done.stderr
    assert ("prefer_vector_width" in done.stdout) == (os.uname().machine == "x86_64")
