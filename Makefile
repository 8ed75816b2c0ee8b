PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH):/usr/sbin:/sbin:$(CURDIR)/build/tools/bin:$(HOME)/.cargo/bin
OTHER_CPU := $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)
# One more than there are CPUs, since many tests wait for a timeout.
WORKERS := $(shell expr $$(nproc) + 1)
NEWEST_PYTHON := 3.14
NEWEST := build/python-$(NEWEST_PYTHON)
NEED := PYTHON=$(PYTHON) scripts/need_packages.sh

.PHONY: demo test test-all lint bench engines test-newest-python test-other-cpu clean

demo: $(VENV)/runtime build/mail_queue
	$(VENV)/bin/c2sys maintain -- build/mail_queue

test: $(VENV)/development
	@$(NEED) test
	$(VENV)/bin/pytest -q -n $(WORKERS) --maxprocesses 8 --dist worksteal $(or $(TESTS),--quick)

test-all:
	$(MAKE) test TESTS=tests

# In an environment of its own. PYTHON=... on the command line names the interpreter instead.
ifeq ($(origin PYTHON),command line)
test-newest-python:
	rm -rf build/given-python
	$(MAKE) test VENV=build/given-python
else
test-newest-python: $(NEWEST)/bin/python
	$(MAKE) test PYTHON=$(CURDIR)/$< VENV=$(NEWEST)-venv
endif

lint: $(VENV)/development
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

bench: $(VENV)/development
	@$(NEED) bench
	$(VENV)/bin/python -m benchmarks $(BENCHMARKS)

engines: $(VENV)/development
	@$(NEED) engines
	$(VENV)/bin/python scripts/build_engines.py
	$(VENV)/bin/python scripts/generate_layouts.py

test-other-cpu: $(VENV)/development
	@$(NEED) $(OTHER_CPU)
	scripts/test_in_qemu.sh $(OTHER_CPU) $(TESTS)

clean:
	rm -rf $(VENV) build dist c2sys.egg-info

build/mail_queue: examples/mail_queue.c
	@$(NEED) base
	@mkdir -p build
	$(CC) -O1 -g $< -o $@

$(NEWEST)/bin/python:
	@if command -v micromamba >/dev/null; then \
	    micromamba create -q -y -p $(CURDIR)/$(NEWEST) -c conda-forge python=$(NEWEST_PYTHON); \
	elif command -v uv >/dev/null; then \
	    uv venv -q --python $(NEWEST_PYTHON) $(NEWEST); \
	else \
	    echo "Install micromamba or uv, or run: make test-newest-python PYTHON=python$(NEWEST_PYTHON)" >&2; exit 1; \
	fi

$(VENV)/runtime: setup.cfg
	@$(NEED) base
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q --disable-pip-version-check -e .
	@$(VENV)/bin/python -m compileall -q c2sys
	@touch $@

$(VENV)/development: $(VENV)/runtime
	$(VENV)/bin/pip install -q --disable-pip-version-check -e '.[dev]'
	@touch $@
