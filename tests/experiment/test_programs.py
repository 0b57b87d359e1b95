import pytest

from mtl_jax.experiment import programs
from mtl_jax.experiment.run import train
from mtl_jax.training.compiling import compiled_steps
from tests.tiny import tiny_config


@pytest.mark.parametrize(("mappings", "dropped"), [(50, False), (51, True)])
def test_a_run_drops_the_programs_when_half_the_mappings_are_used(tmp_path, monkeypatch, mappings, dropped):
    for name, content in (("_MAPPINGS", "a mapping\n" * mappings), ("_LIMIT", "100\n")):
        (tmp_path / name).write_text(content)
        monkeypatch.setattr(programs, name, tmp_path / name)
    cleared = []  # Really clearing would make the later tests compile again.
    monkeypatch.setattr(compiled_steps, "cache_clear", lambda: cleared.append("ours"))
    monkeypatch.setattr("jax.clear_caches", lambda: cleared.append("JAX's"))
    assert train(tiny_config("tfidf"), tmp_path / "run")["test"]
    assert cleared == ["ours", "JAX's"] * dropped
