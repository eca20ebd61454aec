PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: run test test-image bench chaos lint format wheel lock

# Batchyard on this machine, with virtual GPU nodes and example jobs. ARGS go to `batchyard up`.
run: $(VENV)/.runtime
	@exec $(BIN)/batchyard up --demo $(ARGS)

# ARGS go to pytest. The tests start many processes, which are slow without cached bytecode. Tests often wait
# for those processes, so there are four workers even on two cores.
test: $(VENV)/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses=4 $(ARGS)

# Builds the image, and runs the chart with it under a kubelet. Needs root, on Debian. ARGS go to pytest.
test-image: $(VENV)/.dev
	tests/bin/test-image $(ARGS)

# ARGS go to benchmarks/everything.py, such as "race cycles".
bench: $(VENV)/.dev
	$(BIN)/python benchmarks/everything.py $(ARGS)

# The long fault run. ARGS go to tests/faults, such as "--seed 2".
chaos: $(VENV)/.dev
	tests/bin/with-cluster $(BIN)/python -m tests.faults $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

wheel: $(VENV)/.dev
	$(BIN)/hatchling build --target wheel

# Needs uv. Run it after changing the dependencies in pyproject.toml.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock:
	$(LOCK) --output-file requirements.txt
	$(LOCK) --extra dev --constraint requirements.txt --output-file requirements-dev.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Batchyard needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	@touch $@

$(VENV)/.dev: requirements-dev.txt $(VENV)/.runtime
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	@touch $@
