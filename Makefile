# Each target installs what it needs. The lab needs root, on Debian or Ubuntu.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := debian-archive-keyring gnupg iproute2 mmdebstrap openssh-client

.PHONY: test lint test-unit test-fixes test-lab test-full test-engine demo bench install packages

test: lint test-unit test-fixes test-lab

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-unit: install
	$(BIN)/pytest tests/unit

test-fixes: install
	$(MAKE) -C tests/fixes PYTHON=$(abspath $(BIN)/python)

test-lab: install packages
	$(BIN)/pytest tests/lab --durations 10

# The long fault matrices.
test-full: install packages
	$(BIN)/pytest -m full

test-engine: install packages
	$(MAKE) -C tests/engine

demo: install packages
	PYTHONPATH=tests $(BIN)/python -m lab.demo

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
