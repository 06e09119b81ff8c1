# Runs the real vllm-gaudi on the CPU, alone and in the lab. PLUGIN is a folder in which you have installed v0.26.0 by
# hand: see docs/fixes.md.

ROOT := $(abspath ../..)
PYTHON ?= python3
CACHE := $(ROOT)/.cache/plugin
VENV := $(CACHE)/venv
PIP := $(VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile
PINNED := --constraint ../fixes/constraints.txt --constraint constraints.txt
LIBNUMA := /usr/lib/x86_64-linux-gnu/libnuma.so.1

export PYTHONPATH := $(ROOT)/src
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test install
test: install
	$(VENV)/bin/pytest --plugin='$(PLUGIN)' $(PYTEST_ARGS)

install: $(VENV)/installed $(CACHE)/models/fetched $(LIBNUMA)
	$(MAKE) -C ../fixes $(ROOT)/.cache/fixes/vllm-0.26.0
	@# The tests copy it for each set of fixes, and each copy would be compiled again.
	$(VENV)/bin/python -m compileall -q $(ROOT)/.cache/fixes/vllm-0.26.0

$(VENV)/installed: requirements.txt constraints.txt ../fixes/requirements.txt ../fixes/constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --constraint $(ROOT)/constraints.txt --editable $(ROOT)
	$(PIP) $(PINNED) --requirement requirements.txt
	@# Their own lists would bring in CUDA's compiler, or another build of torch.
	$(PIP) $(PINNED) --no-deps compressed-tensors torchvision xgrammar
	touch $@

$(CACHE)/models/fetched: ../engine/fetch_models.py | $(VENV)/installed
	rm -rf $(@D)
	$(VENV)/bin/python $< $(@D) HuggingFaceTB/SmolLM2-135M-Instruct
	touch $@

$(LIBNUMA):
	$(MAKE) -C ../engine $@
