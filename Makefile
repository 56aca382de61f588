# Needs Python 3.11 or later and make. uv goes into .tools and installs the lock file into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SYNC = UV_PROJECT_ENVIRONMENT=$(VENV) .tools/bin/uv sync --locked --inexact \
	--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"

.PHONY: setup peers run test test-slow test-install lint bench

setup: $(VENV)/installed

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet "uv>=0.10"

$(VENV)/installed: pyproject.toml uv.lock | .tools/bin/uv
	$(SYNC)
	touch $@

peers: setup
	$(SYNC) --group peers

run: setup
	$(BIN)/hrpm run --out runs/builtin

test: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

test-slow: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

test-install:
	PYTHON=$(PYTHON) tests/install.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks
