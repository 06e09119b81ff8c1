# Each target installs what it needs. The lab needs root, on Debian or Ubuntu.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LITELLM := .cache/litellm
PACKAGES := debian-archive-keyring gnupg haproxy iproute2 mmdebstrap openssh-client
# The lab tests spend much of their time waiting, so the targets that need no lab run beside them, one after another.
# If make had to check the packages again, it would start all the others meanwhile, and the lab tests last.
BESIDE_THE_LAB := --jobs 2 --keep-going --output-sync --assume-old=packages test-lab
# Each of the two processes has one lab up, and takes the next test when it is free. docs/lab.md says why only two.
TWO_LABS := -n 2 --dist loadgroup --no-loadscope-reorder

# Tests and benchmarks start the controller hundreds of times, and an installed package has its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint test-unit test-fixes test-lab test-full test-long test-two-labs test-debian-13
.PHONY: test-chaos test-plugin test-engine demo bench install packages

test: install packages
	$(MAKE) $(BESIDE_THE_LAB) lint test-fixes test-unit

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# These two give way to the lab's tests, which take longest, and fill the time in which those wait.
test-unit: install
	nice $(BIN)/pytest tests/unit -n 2 $(PYTEST_ARGS)

test-fixes: install
	nice $(MAKE) -C tests/fixes PYTHON=$(abspath $(BIN)/python)

test-lab: install packages
	$(BIN)/pytest tests/lab $(TWO_LABS) --durations 30 $(PYTEST_ARGS)

# The long fault matrices, the scenarios for which `make test` has no time, and the guarantees on Debian 13.
test-full: install packages
	$(MAKE) --jobs 1 --keep-going test-long test-two-labs test-debian-13

test-long: install packages
	$(MAKE) packages PACKAGES=chromium
	$(MAKE) $(BESIDE_THE_LAB) test-unit PYTEST_ARGS='-m "full and not two_labs"'

test-two-labs: install packages
	$(BIN)/pytest tests/lab -m two_labs

test-debian-13: install packages
	$(MAKE) test-lab PYTEST_ARGS='-m guarantee --lab-system=debian-13'

# SEED='1 2' runs two schedules in one lab, and ROUNDS='2 3' only those rounds: see docs/chaos.md.
SEED ?= 1
test-chaos: install packages
	PYTHONPATH=tests $(BIN)/python -m chaos run $(SEED) $(addprefix --round=,$(ROUNDS))

# PLUGIN=FOLDER has vllm-gaudi v0.26.0, installed by hand: see docs/fixes.md.
test-plugin: install packages
	$(MAKE) -C tests/plugin PYTHON=$(abspath $(BIN)/python) PLUGIN='$(abspath $(PLUGIN))'

test-engine: install packages
	$(MAKE) -C tests/engine

demo: install packages
	PYTHONPATH=tests $(BIN)/python -m lab.demo

# Wants a machine with nothing else to do. docs/performance.md has the figures.
bench: install packages $(LITELLM)/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[bench]'
	set -e; for name in plan_scale count_tokens usage_history serving unchanged rollout bench_streams front_door; do PYTHONPATH=tests $(BIN)/python benchmarks/$$name.py; done

# The gateway that benchmarks/front_door.py compares with. Its many dependencies stay out of our environment.
$(LITELLM)/installed:
	$(PYTHON) -m venv $(LITELLM)
	$(LITELLM)/bin/pip install --quiet --disable-pip-version-check 'litellm[proxy]==1.108.22'
	touch $@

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
