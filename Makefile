# Needs Python and make. uv goes into .tools, and installs the lock file into .venv on the Python of .python-version.
PYTHON ?= python3
BIN := .venv/bin
SYNC := .tools/bin/uv sync --locked --inexact

.PHONY: setup peers run test test-slow test-install lint bench

setup: .venv/installed

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet "uv>=0.14"

.venv/installed: pyproject.toml uv.lock .python-version | .tools/bin/uv
	$(SYNC)
	touch $@

peers: setup
	$(SYNC) --no-dev --group peers

run: setup
	$(BIN)/hrpm run --out runs/builtin

test: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

test-slow: setup
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-install:
	PYTHON=$(PYTHON) tests/install.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks
