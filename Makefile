PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Ranks that outnumber the cores should yield to each other rather than spin.
export MPIR_CVAR_ENABLE_HEAVY_YIELD = 1

.PHONY: demo test test-browser test-slurm soak soak-slurm lint bench clean

demo: $(VENV)/.demo
	examples/demo.sh

test: lint
	pytest --ignore tests/mpi
	timeout 600 mpiexec -n 5 python -m pytest --with-mpi -p no:cacheprovider -q tests/mpi

# Needs chromium and chromedriver on the PATH.
test-browser: $(VENV)/.dev
	pytest tests/browser

# These two start a Slurm cluster of their own, and so need Debian and root.
test-slurm: $(VENV)/.dev
	pytest tests/slurm/test_short.py

soak-slurm: $(VENV)/.dev
	pytest tests/slurm

# The long form of the evidence in docs/durability.md.
soak: $(VENV)/.dev
	EMPRESS_KILLS=200 pytest tests/jobs/test_kills.py
	EMPRESS_ALL_FAULTS=1 pytest tests/jobs/test_timeouts.py
	EMPRESS_SCHEDULES=100000 pytest tests/tx
	EMPRESS_EXAMPLES=300 pytest --timeout 3600 tests/storage

lint: $(VENV)/.dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports

bench: $(VENV)/.dev
	python -m io_patterns

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable ".[mpich]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.demo
