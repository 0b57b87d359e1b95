import atexit
import gc
import logging
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import settings

import mtl_jax
from tests.tiny import write_word_bert

os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["MTL_JAX_OFFLINE"] = "1"
os.environ["MTL_JAX_BFLOAT16"] = "0"  # So that the tests compare the same numbers on any CPU.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
# Tests' models are tiny, so the quickest compiler serves. `make test-all` uses the product's own.
# JAX has the second flag only before 0.11.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * metadata.version("jax").startswith("0.10."),
)
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers inherit the cache, and so share what they compile.
    os.environ["MTL_JAX_CACHE"] = tempfile.mkdtemp(prefix="mtl_jax_tests_")
    atexit.register(shutil.rmtree, os.environ["MTL_JAX_CACHE"], ignore_errors=True)

# Tests see the real data only through the `real_data` fixture.
REAL_DATA = os.environ.pop("MTL_JAX_DATA", None) or os.environ.get("MTL_JAX_TEST_DATA")
if REAL_DATA:
    REAL_DATA = os.environ["MTL_JAX_TEST_DATA"] = os.path.abspath(REAL_DATA)  # For pytest-xdist's workers.

gc.set_threshold(20_000, 20, 100)  # Full collections of JAX's caches would take a fifteenth of the time.
mtl_jax.configure()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture
def real_data(monkeypatch):
    if not REAL_DATA or not os.path.isdir(REAL_DATA):
        pytest.skip("needs the public data sets under $MTL_JAX_DATA")
    monkeypatch.setenv("MTL_JAX_DATA", REAL_DATA)
    return Path(REAL_DATA)


@pytest.fixture
def real_hub(monkeypatch):
    """Lets a test download from the model hub, which MTL_JAX_OFFLINE forbids to all others."""
    monkeypatch.delenv("MTL_JAX_OFFLINE")


@pytest.fixture(autouse=True)
def _no_frozen_baseline(monkeypatch, request):
    """It would download an encoder, and take longer than the tiny study around it."""
    if "frozen" not in request.node.name:
        monkeypatch.setattr("mtl_jax.study.linear.BASELINES", ("tfidf", "tfidf-pooled"))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a random encoder that knows the synthetic sets' words."""
    return write_word_bert(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    """The command line takes over the package's logger; give it back before each test."""
    logger = logging.getLogger("mtl_jax")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def no_encoders(monkeypatch, tmp_path):
    """`auto` can have no encoder."""
    for name in ("ENGLISH", "MULTILINGUAL", "E5", "LARGER"):
        monkeypatch.setattr(f"mtl_jax.search.candidates.{name}", str(tmp_path / f"no {name}"))
    monkeypatch.setattr("mtl_jax.data.languages.ENGLISH", str(tmp_path / "no encoder"))
