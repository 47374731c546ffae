# Needs only python3 (3.11 or later) and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS := pyproject.toml constraints.txt

.PHONY: run test lint benchmark constraints

run: $(VENV)/has-perwatt
	@$(BIN)/perwatt bench --html bench.html
	@echo "Open bench.html for the charts. The command is $(BIN)/perwatt."

test: $(VENV)/has-test .venv-mpi/has-mpich
	$(BIN)/pytest

# This MPI would shadow a site's own, so it has an environment to itself, where only tests look.
.venv-mpi/has-mpich: constraints.txt
	$(PYTHON) -m venv .venv-mpi
	.venv-mpi/bin/pip install --quiet --only-binary :all: --constraint constraints.txt mpich \
		&& touch $@ || echo "MPICH could not be installed, so the tests that need MPI will skip."

lint: $(VENV)/has-lint $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers pin their own NumPy and need a C++ compiler, so they have an environment of their own.
benchmark: .venv-peers/has-peers
	.venv-peers/bin/python -m benchmarks $(SUITES)

.venv-peers/has-peers: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable '.[peers]'
	@touch $@

$(VENV)/has-perwatt: $(PINS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "perwatt needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@$(BIN)/python -m compileall -q src
	@touch $@

$(VENV)/has-%: $(VENV)/has-perwatt
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@

# Pins the newest versions that work together.
constraints:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/pip install --quiet --editable '.[test,lint]' mpich
	.venv-pins/bin/pip list --format=freeze --exclude perwatt --exclude pip --exclude setuptools > constraints.txt
	rm -r .venv-pins
