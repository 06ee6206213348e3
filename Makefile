# Each target installs what it needs into .venv, so Python and make are all that it takes.
PYTHON ?= python3
VENV ?= .venv
BASE ?= HEAD^
BIN = $(VENV)/bin
PYTEST = -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)
EVERY_TEST = $(PYTEST) -m "slow or not slow"
ASV = PATH="$(abspath $(BIN)):$$PATH" asv
# uv leaves bytecode to the first import, and without it every process would take seconds to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo setup kernels test test-slow lint test-bounds test-widths test-oldest test-newest test-3.13 test-long test-install simulations
.PHONY: micro bench bench-compare bench-pages bench-smoke smoke-figures smoke-suites figures paper
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-core
	$(BIN)/ellafast demo

setup: $(VENV)/.has-test $(VENV)/.has-lint

kernels: $(VENV)/.has-test
	$(BIN)/ellafast compile

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST)

test-slow: kernels
	$(BIN)/python $(PYTEST) -m slow

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-bounds: $(VENV)/.has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python $(EVERY_TEST)

test-widths: $(VENV)/.has-test
	ELLAFAST_LANES=4 $(BIN)/python $(EVERY_TEST)
	ELLAFAST_LANES=8 $(BIN)/python $(EVERY_TEST)

test-oldest: $(VENV)/.has-uv
	$(BIN)/uv venv --quiet --clear --python 3.11 .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable ".[test]"
	NUMBA_CACHE_DIR=.venv-oldest/kernels .venv-oldest/bin/python $(EVERY_TEST)

# The second install lifts the cap on Numba, and takes a release candidate if there is one.
test-newest: $(VENV)/.has-uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --editable ".[test]"
	$(BIN)/uv pip install --python .venv-newest --upgrade-package numba --upgrade-package llvmlite --prerelease allow numba
	NUMBA_CACHE_DIR=.venv-newest/kernels .venv-newest/bin/python $(EVERY_TEST)

test-3.13:
	$(MAKE) test PYTHON=python3.13 VENV=.venv-3.13

test-long: $(VENV)/.has-test
	ELLAFAST_KILLS=200 ELLAFAST_REVISITS=1000000 $(BIN)/python -m pytest -m "slow or not slow" -k "kills_in_mid_save or many_revisits"
	ELLAFAST_SEQUENCES=200 $(BIN)/python -m pytest tests/test_stateful.py

simulations: $(VENV)/.has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.simulations.coverage $(ARGS)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.simulations.in_time
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.simulations.slopes
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.simulations.monotone

test-install:
	PYTHON=$(PYTHON) tests/check_install.sh

micro: $(VENV)/.has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest bench/micro --benchmark-columns=min,median $(ARGS)

bench: $(VENV)/.has-bench
	$(ASV) machine --yes
	$(ASV) run --show-stderr $(ARGS) "HEAD^!"

bench-compare: $(VENV)/.has-bench
	$(ASV) machine --yes
	$(ASV) continuous --factor 1.25 $(ARGS) $(BASE) HEAD

bench-pages: $(VENV)/.has-bench
	$(ASV) publish

bench-smoke: $(VENV)/.has-test $(VENV)/.has-bench
	ELLAFAST_BENCH_SMALL=1 $(MAKE) --jobs 2 smoke-figures smoke-suites

smoke-figures:
	$(BIN)/python -m bench all --out build/smoke > /dev/null

smoke-suites:
	$(BIN)/python -m bench.smoke
	$(BIN)/python -m pytest --quiet bench/micro --benchmark-disable

figures: $(VENV)/.has-test $(VENV)/.has-bench
	$(BIN)/python -m bench $(or $(ARGS),all)

paper: $(VENV)/.has-plot
	$(BIN)/python -m bench.paper $(ARGS)

$(VENV)/.has-uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# With pip, which knows of a user's own index.
$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.has-uv
	$(BIN)/uv pip install --quiet --python $(VENV) --editable ".[$*]"
	touch $@
