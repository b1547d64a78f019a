PYTHON ?= python3
SCRIPT = run
BIN = .venv/bin
# Without these settings, each library runs at its best.
FAIR = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE
PYTEST = pytest --numprocesses 2 --dist worksteal
JAX_TESTS = $(filter-out %_libraries.py,$(wildcard $(foreach name,curvature enclose interval crown onnx score structure verify,tests/test_$(name)*.py)))

.PHONY: demo test test-slow test-oldest test-install lint docs calibration survey benchmark benchmark-attention benchmark-bounds

demo: .venv/installed
	$(BIN)/montecert fit examples/election.csv "vote ~ age + income + party" --family bernoulli --seed 1

test: .venv/installed-dev
	$(BIN)/$(PYTEST) -m "not slow and not install"

test-slow: .venv/installed-dev
	$(BIN)/$(PYTEST) -m slow

# What reads JAX's traces, again on the oldest JAX supported.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/$(PYTEST) $(JAX_TESTS)

# The package from a wheel and from a git URL, each in a new environment. OPTIONS="-k wheel" chooses one.
test-install: .venv/installed-dev
	PYTHON=$(PYTHON) $(BIN)/pytest tests/test_install.py $(OPTIONS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The API and command references, from the docstrings.
docs: .venv/installed-dev
	$(BIN)/python docs/reference.py

calibration survey: .venv/installed-dev
	$(FAIR) $(BIN)/python -m benchmarks.$@ $(OPTIONS)

# The peers get an environment of their own.
benchmark: .venv-benchmark/installed
	$(FAIR) .venv-benchmark/bin/python benchmarks/$(SCRIPT).py $(OPTIONS)

benchmark-attention: .venv-attention/installed
	$(FAIR) .venv-attention/bin/python -m benchmarks.attention $(OPTIONS)

benchmark-bounds: .venv-bounds/installed
	$(FAIR) .venv-bounds/bin/python -m benchmarks.bounds $(OPTIONS)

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

.venv-attention/installed: pyproject.toml
	$(PYTHON) -m venv .venv-attention
	.venv-attention/bin/pip install --quiet --editable ".[benchmark-attention]"
	touch $@

# auto-lirpa asks for a torch that this Python has no build of.
.venv-bounds/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bounds
	.venv-bounds/bin/pip install --quiet --editable ".[benchmark-bounds]"
	.venv-bounds/bin/pip install --quiet --no-deps auto-lirpa==0.3
	touch $@
