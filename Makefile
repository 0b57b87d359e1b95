PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all lint

install: .venv/.installed

.venv/.installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -r requirements-dev.txt --editable .
	touch $@

# So small a model takes longer to compile than to train, and XLA's older code generator is quicker.
demo: export XLA_FLAGS ?= --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1
demo: install
	$(BIN)/mtl-jax train quickstart --workdir runs/quickstart
	@printf '%s\n' "the old novel is very charming" "the plot was great but the ending is not good" \
		| tee /dev/stderr | $(BIN)/mtl-jax predict runs/quickstart --task books -
	$(BIN)/mtl-jax predict runs/quickstart --task parse --text "the kettle from Acme is not flimsy"
	$(BIN)/mtl-jax report runs/quickstart --no-gradients

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-all: install
	XLA_FLAGS= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m ""

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
