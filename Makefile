PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin

.PHONY: install demo test test-long test-all test-newest test-plan lint docs

install: .venv/.installed

.venv/.installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -r requirements-dev.txt --editable .
	touch $@

# So small a model takes longer to compile than to train.
demo: export XLA_FLAGS ?= --xla_backend_optimization_level=1
demo: install
	$(BIN)/mtl-jax train quickstart --workdir runs/quickstart
	printf '%s\n' "the old novel is very charming" "the plot was great but the ending is not good" \
		| $(BIN)/mtl-jax predict runs/quickstart --task books -
	$(BIN)/mtl-jax predict runs/quickstart --task parse --text "the kettle from Acme is not flimsy"
	$(BIN)/mtl-jax report runs/quickstart --no-gradients

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-long: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m long

test-all: install
	XLA_FLAGS= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m ""

# With no pins, so with the newest JAX and Flax. Compiling is what takes time, so these are the tests of the core.
CORE := tests/layers/test_lstm.py tests/layers/test_replay.py tests/layers/test_spd.py tests/layers/test_transformer.py \
	tests/models/test_modules.py tests/training/test_step.py tests/runs/test_export.py tests/formats/test_samples.py

test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable . hypothesis pytest
	.venv-newest/bin/pytest $(CORE)

# The CUDA plugin changes how JAX starts, so it gets an environment of its own.
test-plan:
	$(PYTHON) -m venv .venv-plan
	.venv-plan/bin/pip install --quiet --no-compile -r requirements.txt --editable ".[plan]" hypothesis pytest
	.venv-plan/bin/pytest -m "" tests/planning

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/mkdocs build
