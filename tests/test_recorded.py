"""Training gives the parameters and results that are recorded in `recorded.json`."""

import json

import numpy as np
import pytest

from tests.recorded import CONFIGS, FILE, measure

RECORDS = json.loads(FILE.read_text())
_QUICK = ("single", "pcgrad", "tfidf")


@pytest.mark.parametrize(
    "name", [n if n in _QUICK else pytest.param(n, marks=pytest.mark.long) for n in CONFIGS]
)
def test_a_config_trains_as_recorded(name, tiny_bert, tmp_path):
    """Other processors round otherwise, and Adam magnifies that where a gradient is nearly 0."""
    recorded, measured = RECORDS[name], measure(name, tmp_path, tiny_bert)
    assert measured["steps"] == recorded["steps"]
    assert measured["losses"] == pytest.approx(recorded["losses"], rel=1e-3)
    assert measured["params"].keys() == recorded["params"].keys()
    for path, (norm, product) in recorded["params"].items():
        np.testing.assert_allclose(
            measured["params"][path], [norm, product], atol=5e-3 * max(norm, 1), err_msg=path
        )
    for task, scores in recorded["test"].items():
        assert measured["test"][task] == pytest.approx(scores, abs=0.011)
