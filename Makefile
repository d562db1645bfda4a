# Every target sets up .venv by itself. Pass flags on with ARGS, as in: make run ARGS="--model vae"
PYTHON ?= python3
RANKS ?= 4
BIN := .venv/bin
READY := .venv/.ready
PEERS := .venv/.peers
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run test test-all lint reference bench bench-job bench-memory gpu-check contenders setup

run: $(READY)
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m kelpdist.train $(ARGS)

# The tests start hundreds of processes. None should have to compile the package's source, or
# start threads on cores that are all busy; the tests of threads ask for their own.
test test-all: $(READY)
	$(BIN)/python -m compileall -q kelpdist
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# Adds the tests that compare with PyTorch and other peers, and says why any still skips.
test-all: $(PEERS)
test-all: override ARGS := -rfEs $(ARGS)

lint: $(READY)
	$(INSTALL) --editable ".[lint]"
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(READY)
	$(BIN)/python docs/generate_reference.py

bench: contenders
	$(BIN)/python -m benchmarks.race $(ARGS)

bench-job: contenders
	$(BIN)/python -m benchmarks.whole_job $(ARGS)

bench-memory: contenders
	$(BIN)/python -m benchmarks.memory $(ARGS)

# Without PyTorch, or without its support for this GPU, the race is against the processor.
gpu-check: $(READY)
	-$(INSTALL) torch
	$(BIN)/python -m compileall -q kelpdist benchmarks
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.gpu_check $(ARGS)

# pip leaves versions that are there alone, and compiles what it installs. Start-up is timed, so
# the checkout is compiled too.
contenders: $(READY)
	$(INSTALL) torch jax
	$(BIN)/python -m compileall -q kelpdist benchmarks

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[mpich,test,tables]"
	touch $@

$(PEERS): $(READY)
	$(INSTALL) --editable ".[peers]"
	touch $@
