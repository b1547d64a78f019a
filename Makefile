PYTHON ?= python3
BIN = .venv/bin
PYTEST = pytest --numprocesses 2 --dist worksteal
JAX_TESTS = $(wildcard $(foreach name,enclose interval crown onnx verify,tests/test_$(name)*.py)) tests/test_structure.py

.PHONY: demo test test-oldest lint benchmark

demo: .venv/installed
	$(BIN)/montecert fit examples/election.csv "vote ~ age + income + party" --family bernoulli --seed 1

test: .venv/installed-dev
	$(BIN)/$(PYTEST)

# What reads JAX's traces, again on the oldest JAX supported.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/$(PYTEST) $(JAX_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The peers get an environment of their own.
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

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --editable ".[test]" "jax==0.10.*"
	touch $@

.venv-benchmark/installed: pyproject.toml
	$(PYTHON) -m venv .venv-benchmark
	.venv-benchmark/bin/pip install --quiet --editable ".[benchmark]"
	touch $@
