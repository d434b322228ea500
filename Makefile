PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/examples.installed
	$(BIN)/python examples/digits.py

test: .venv/dev.installed
	$(BIN)/pytest -n 2

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/benchmarks.installed
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.intervals
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.sweeps
	$(BIN)/python -m benchmarks.weighting
	$(BIN)/python -m benchmarks.noise

.venv/%.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
