PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Idle BLAS threads spin, while the other tests want the cores.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: help demo test test-slow lint bench bench-peers bench-workers bench-shortcuts bench-forms bench-targets bench-choosing bench-long clean

help:  ## list these commands
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 21

demo: $(VENV)/.has-plot  ## ingest, train on two workers and predict scikit-learn's digits
	PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh build/demo

test: $(VENV)/.has-test  ## the tests, but for the slow ones
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.has-test  ## the slow tests; see docs/development.md for what they need
	$(PYTEST) -m slow

lint: $(VENV)/.has-test  ## ruff on all code, mypy on dsvm/
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: bench-peers $(if $(ARGS),,bench-workers bench-shortcuts bench-forms bench-targets bench-choosing bench-long)  ## all of the next ones; needs DSVM_DATA

bench-peers: $(VENV)/.has-bench  ## time dsvm beside its peers
	$(BIN)/python -m tests.benchmarks.speed $(ARGS)

bench-workers: $(VENV)/.has-bench  ## time 1 to 32 workers: a table, and build/scaling.png
	$(BIN)/python -m tests.benchmarks.scaling $(ARGS)

bench-shortcuts: $(VENV)/.has-bench  ## time fits with each shortcut switched off in turn
	$(BIN)/python -m tests.benchmarks.shortcuts $(ARGS)

bench-forms: $(VENV)/.has-bench  ## time the ingest of embeddings and of wide CSV files
	$(BIN)/python -m tests.benchmarks.forms embeddings
	$(BIN)/python -m tests.benchmarks.forms wide

bench-targets: $(VENV)/.has-bench  ## time one fit of ten targets beside ten fits
	$(BIN)/python -m tests.benchmarks.targets $(ARGS)

bench-choosing: $(VENV)/.has-bench  ## score the models that `dsvm tune` finds in 90 s, beside boosting
	$(BIN)/python -m tests.benchmarks.choosing $(ARGS)

bench-long: $(VENV)/.has-bench  ## time the linear kernel on up to 100 million rows
	$(BIN)/python -m tests.benchmarks.long $(ARGS)

clean:  ## remove compiled code and the demo's files
	find dsvm tests -name __pycache__ -prune -exec rm -r {} +
	rm -rf build

$(VENV)/.has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
