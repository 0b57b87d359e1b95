import pytest


@pytest.fixture
def fabricator(monkeypatch):
    """Takes the place of training in `compare`."""
    from tests.study.fabricated import Fabricator

    stand_in = Fabricator()
    monkeypatch.setattr("mtl_jax.study.running.train", stand_in)
    return stand_in


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr("mtl_jax.report.charts._draw", lambda *arguments: b"")
