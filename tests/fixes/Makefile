# Type-checks the patches in fixes/, and tests them against the official vLLM wheels. Set VLLM_GAUDI_SRC to a
# vllm-gaudi v0.26.0 checkout to also run the tests that need that plugin.

ROOT := $(abspath ../..)
PYTHON ?= python3
VENV := $(ROOT)/.venv-fixes
CACHE := $(ROOT)/.cache/fixes
PIP := $(VENV)/bin/pip --quiet --disable-pip-version-check
UPSTREAM := $(CACHE)/vllm-0.26.0 $(CACHE)/vllm-0.30.0

# Compiling only what gets imported takes a fraction of the time that pip would spend compiling everything.
unexport PYTHONDONTWRITEBYTECODE
# These tests share the cores with the lab's, and PyTorch's idle threads would only spin.
export OMP_NUM_THREADS := 1

.PHONY: all install types test
all: types test
install: $(VENV)/installed $(UPSTREAM)

test: install
	$(VENV)/bin/pytest --release v0.26.0 $(PYTEST_ARGS)
	$(VENV)/bin/pytest --release v0.30.0 -m "upstream and not plugin" $(PYTEST_ARGS)

# mypy cannot take a folder with a hyphen for a package, so it sees the fixes through links with underscores.
types: $(VENV)/installed
	rm -rf $(CACHE)/links && mkdir -p $(CACHE)/links
	for path in $(ROOT)/fixes/*; do ln -s "$$path" "$(CACHE)/links/$$(basename "$$path" | tr - _)"; done
	cd $(CACHE)/links && $(VENV)/bin/mypy --config-file $(CURDIR)/mypy.ini --cache-dir $(CACHE)/mypy *.py */*.py

$(VENV)/installed: requirements.txt constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --no-compile --constraint constraints.txt --requirement requirements.txt
	@# Their own lists would bring in CUDA's compiler; what they import is in requirements.txt.
	$(PIP) install --no-compile --constraint constraints.txt --no-deps xgrammar compressed-tensors
	touch $@

$(CACHE)/vllm-%: | $(VENV)/installed
	rm -rf $@.part
	$(PIP) download --no-deps --only-binary :all: --dest $@.part vllm==$*
	$(VENV)/bin/python unpack_wheel.py $@.part/*.whl $@.part
	rm $@.part/*.whl
	mv $@.part $@
