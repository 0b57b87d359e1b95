import numpy as np
import pytest

from mtl_jax.errors import UserError
from tests.runs.helpers import checkpoints


def save(folder, steps_and_best):
    own = checkpoints(folder)
    for step, best in steps_and_best:
        own.save(step, {"w": np.full(3, step, np.float32)}, {"count": np.array(step)}, {"best_step": best})
    own.close()
    return own


def test_the_latest_two_and_their_best_are_kept_across_restarts(tmp_path):
    assert save(tmp_path, [(1, None), (2, 2), (3, 2), (4, 2)]).steps() == [4, 3, 2]
    assert save(tmp_path, [(5, 5)]).steps() == [5, 4, 2]
    own = save(tmp_path, [(6, 5), (7, 5)])
    assert own.steps() == [7, 6, 5]
    step, (params,) = own.best("params")
    assert (step, params["w"].tolist()) == (5, [5, 5, 5])
    assert own.latest()[2] == {"count": 7}


def test_before_any_evaluation_the_latest_is_the_best(tmp_path):
    with pytest.raises(UserError, match="holds no checkpoint"):
        checkpoints(tmp_path).best("params")
    assert save(tmp_path, [(1, None), (2, None)]).best("params")[0] == 2


def test_readable_arrays_with_the_wrong_values_count_as_damage(tmp_path, caplog):
    own = save(tmp_path, [(1, 1), (2, 2), (3, 3)])
    save(tmp_path / "other", [(9, 9)])
    (tmp_path / "checkpoints/3/params").rename(tmp_path / "aside")
    (tmp_path / "other/checkpoints/9/params").rename(tmp_path / "checkpoints/3/params")
    assert own.best("params")[0] == 2
    assert "checksum" in caplog.text
