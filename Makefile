PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark browser

demo: .venv/examples.installed
	$(BIN)/python examples/digits.py

test: .venv/dev.installed browser
	$(BIN)/pytest -n 2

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

.venv/%.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
