# Every target sets up .venv by itself. Pass flags on with ARGS, as in: make run ARGS="--model vae"
PYTHON ?= python3
RANKS ?= 4
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test lint bench bench-job bench-memory peers setup

run: $(READY)
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m kelpdist.train $(ARGS)

# The tests start hundreds of processes. None should have to compile the package's source, or
# start threads on cores that are all busy; the tests of threads ask for their own.
test: $(READY)
	$(BIN)/python -m compileall -q kelpdist
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[lint]"
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: peers
	$(BIN)/python -m benchmarks.race $(ARGS)

bench-job: peers
	$(BIN)/python -m benchmarks.whole_job $(ARGS)

bench-memory: peers
	$(BIN)/python -m benchmarks.memory $(ARGS)

# pip leaves versions that are there alone, and compiles what it installs. Start-up is timed, so
# the checkout is compiled too.
peers: $(READY)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check torch jax
	$(BIN)/python -m compileall -q kelpdist benchmarks

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[mpich,test,tables]"
	touch $@
