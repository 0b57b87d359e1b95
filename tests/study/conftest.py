import contextlib
import io
from unittest.mock import Mock

import pytest


@pytest.fixture
def fabricator(monkeypatch):
    """Takes the place of training in `compare`."""
    from tests.study.fabricated import Fabricator

    stand_in = Fabricator()
    monkeypatch.setattr("mtl_jax.study.executors.base.resolve_and_run", stand_in)
    return stand_in


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr(
        "mtl_jax.report.charts._axes", lambda _: contextlib.nullcontext((Mock(), io.BytesIO()))
    )
