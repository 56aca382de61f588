# Needs Python 3.11 or later and make. uv goes into .tools and installs the lock file into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup peers run test test-slow lint bench

setup: .venv/installed

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet "uv>=0.10"

.venv/installed: pyproject.toml uv.lock | .tools/bin/uv
	.tools/bin/uv sync --locked --inexact --python .tools/bin/python
	touch $@

peers: setup
	.tools/bin/uv sync --locked --inexact --group peers --python .tools/bin/python

run: setup
	$(BIN)/hrpm run --out runs/builtin

test: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

test-slow: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks
