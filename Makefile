# Each target installs what it needs. The lab needs root, on Debian or Ubuntu.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := debian-archive-keyring gnupg iproute2 mmdebstrap openssh-client
# docs/lab.md says why there are no more.
TWO_AT_A_TIME := --jobs 2 --keep-going --output-sync
FIRST_HALF := $(patsubst %,tests/lab/test_%.py,admission bench_replica deploy exposure operations provisioning)

# Tests and benchmarks start the controller hundreds of times, and an installed package has its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint test-unit test-fixes test-lab lab-first-half lab-second-half test-full test-plugin test-engine demo bench install packages

test: lint packages
	$(MAKE) $(TWO_AT_A_TIME) test-fixes test-unit lab-first-half lab-second-half

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-unit: install
	$(BIN)/pytest tests/unit -n 2

test-fixes: install
	$(MAKE) -C tests/fixes PYTHON=$(abspath $(BIN)/python)

test-lab: install packages
	$(MAKE) $(TWO_AT_A_TIME) lab-first-half lab-second-half

lab-first-half:
	$(BIN)/pytest $(PYTEST_ARGS) --durations 20 $(FIRST_HALF)

lab-second-half:
	$(BIN)/pytest $(PYTEST_ARGS) --durations 20 tests/lab $(addprefix --ignore=,$(FIRST_HALF))

# The long fault matrices, the scenarios for which `make test` has no time, and the guarantees on Debian 13.
test-full: install
	$(BIN)/pytest tests/unit -m full -n 2
	$(MAKE) test-lab PYTEST_ARGS='-m "full and not two_labs"'
	$(BIN)/pytest tests/lab -m two_labs
	$(MAKE) test-lab PYTEST_ARGS='-m guarantee --lab-system=debian-13'

# PLUGIN=FOLDER has vllm-gaudi v0.26.0, installed by hand: see docs/fixes.md.
test-plugin: install packages
	$(MAKE) -C tests/plugin PYTHON=$(abspath $(BIN)/python) PLUGIN='$(abspath $(PLUGIN))'

test-engine: install packages
	$(MAKE) -C tests/engine

demo: install packages
	PYTHONPATH=tests $(BIN)/python -m lab.demo

# Wants a machine with nothing else to do. docs/performance.md has the figures.
bench: install packages
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[bench]'
	set -e; for name in plan_scale serving unchanged rollout bench_streams; do PYTHONPATH=tests $(BIN)/python benchmarks/$$name.py; done

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { apt-get update && apt-get install -y $(notdir $(PYTHON))-venv; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

packages:
	@[ "$$(id -u)" = 0 ] || { echo "The lab needs root: run this with sudo."; exit 2; }
	@[ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(PACKAGES) 2>/dev/null | grep -cx installed)" = $(words $(PACKAGES)) ] || \
		{ apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(PACKAGES); }
