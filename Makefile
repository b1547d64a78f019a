PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/montecert fit examples/election.csv "vote ~ age + income + party" --family bernoulli --seed 1

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The peers pin older libraries, so they get an environment of their own.
benchmark: .venv-benchmark/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE \
		.venv-benchmark/bin/python benchmarks/run.py $(OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-benchmark/installed: pyproject.toml
	$(PYTHON) -m venv .venv-benchmark
	.venv-benchmark/bin/pip install --quiet --editable ".[benchmark]"
	touch $@
