"""The peers must be the same models, or their timings mean nothing."""

import pytest

from benchmarks import ours
from benchmarks.contest import contest
from tests.tiny import tiny_config

pytest.importorskip("torch", reason="the peers are written in PyTorch")


def test_every_form_of_the_layer_agrees():
    from benchmarks import peers

    shape = (3, 8, 5, 4)
    expected = ours.Layer(shape, "ours").check()
    for other in (ours.Layer(shape, "flax"), peers.Layer(shape, "packed"), peers.Layer(shape, "tuned")):
        assert other.check() == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "tasks"), [("ABC", ["books", "kitchen"]), ("shared-private", ["similarity"])]
)
def test_the_peer_has_the_same_loss(method, tasks, tmp_path):
    entries = {
        "ours": ("benchmarks.ours:Training", (tiny_config(method, tasks), tmp_path / "handover")),
        "peer": ("benchmarks.peers:Towers", (tmp_path / "handover", "tuned")),
    }
    results = contest(entries, rounds=1)
    assert results["peer"].check == pytest.approx(results["ours"].check, rel=1e-5)
