PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: run test lint cases bench

run: $(READY)
	$(BIN)/python cases/double_well.py

test: $(READY)
	$(BIN)/python -m pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

cases: $(READY)
	for script in cases/*.py; do $(BIN)/python $$script || exit; done

bench: $(READY)
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || exit; done

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
