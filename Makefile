PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: run test lint cases bench check-cuda check-install

run: $(READY)
	$(BIN)/python cases/double_well.py

# The workers share the cores, so idle threads must sleep.
test: $(READY)
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

cases: $(READY)
	cd cases && for script in *.py; do ../$(BIN)/python $$script || exit; done

# The allocator keeps its pages, or a rival that makes temporary arrays would be timed on page faults.
bench: $(READY)
	for script in benchmarks/bench_*.py; do MALLOC_MMAP_THRESHOLD_=1000000000 MALLOC_TRIM_THRESHOLD_=2000000000 $(BIN)/python $$script || exit; done

# CUDA=cuda12 suits an older driver. With no GPU this only compiles the kernels.
CUDA ?= cuda13
check-cuda:
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet --editable ".[$(CUDA)]" hypothesis pytest
	.venv-cuda/bin/python tests/check_cuda.py
	if nvidia-smi; then NUMBA_ENABLE_CUDASIM=0 .venv-cuda/bin/python -m pytest -q tests/*/test_device*.py; fi

check-install:
	PYTHON=$(PYTHON) sh tests/check_install.sh

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
