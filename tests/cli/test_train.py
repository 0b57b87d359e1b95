import gzip
import json
import signal

import pytest

from mtl_jax.cli import main
from tests.runs.helpers import AfterStep, config_file, copy_of, in_commands, results, usual


@pytest.fixture
def command(tmp_path):
    return ["train", config_file(usual(), tmp_path), "--workdir", str(tmp_path / "run")]


@pytest.mark.long
def test_scores_go_to_stdout_and_a_profile_is_recorded(command, tmp_path, capsys):
    assert main([*command, "--profile"]) == 0
    out, err = capsys.readouterr()
    stored = results(tmp_path / "run")
    scores = [f"{stored[column]['books']['accuracy']:.4f}" for column in ("dev", "test", "majority")]
    assert out.splitlines()[1].split() == ["books", "accuracy", *scores]
    assert "synthetic" in out
    assert "tokens/s" in err
    assert list((tmp_path / "run/profile").rglob("*.xplane.pb"))
    (trace,) = (tmp_path / "run/profile").rglob("perfetto_trace.json.gz")
    assert json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]


def test_a_finished_run_is_scored_again_and_has_no_steps_to_profile(command, tmp_path, capsys):
    before = results(copy_of(usual(), tmp_path))
    assert main([*command, "--profile"]) == 0
    assert "No profile was recorded" in capsys.readouterr().err
    assert results(tmp_path / "run") == before | {"train": before["train"] | {"resumed_from": 30}}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_gives_the_usual_status(command, capsys, number, status):
    with in_commands(AfterStep(3, lambda _: signal.raise_signal(number))):
        assert main(command) == status
    assert "Saved step 3." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--devices", "0"], "positive"),
        (["--workdir", __file__], "is a file"),
        (["--workdir", __file__ + "/run"], "Cannot"),
    ],
)
def test_mistakes(command, capsys, flags, said):
    assert main([*command, *flags]) == 2
    assert said in capsys.readouterr().err
