PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest test-install api lint benchmark browser

demo: .venv/examples.installed
	$(BIN)/python examples/digits.py

test: .venv/dev.installed browser
	$(BIN)/pytest -n 2 --dist worksteal

test-oldest: .venv/dev.installed browser
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct -r pyproject.toml \
		--extra audio --extra hf --extra ray
	$(BIN)/uv pip install --quiet --python .venv/oldest --editable ".[dev]"
	.venv/oldest/bin/pytest -n 2 --dist worksteal

test-install:
	PYTHON=$(PYTHON) tests/install.sh

api: .venv/dev.installed
	$(BIN)/python -m tests.api_reference > docs/api.md

# The pages are tested in Chromium. Only root can install it; without it, those tests are skipped.
browser:
	@command -v chromedriver >/dev/null || { [ "$$(id -u)" = 0 ] && apt-get update -qq && \
		apt-get install -qq --no-install-recommends chromium chromium-driver >/dev/null; } || \
		echo "Install chromium and chromedriver to test the pages."

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/benchmarks.installed
	$(BIN)/python -m benchmarks $(PAIRS)

# audiomentations, a peer in the benchmarks, needs an older NumPy and soxr.
.venv/benchmarks.installed: UNPINNED = numpy|soxr

.venv/%.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	grep -Ev '^($(UNPINNED))==' constraints.txt > .venv/constraints.txt
	$(BIN)/pip install --quiet --constraint .venv/constraints.txt --editable ".[$*]"
	touch $@
