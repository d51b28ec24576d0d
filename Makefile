ARCH ?= gfx90a
BIN := .venv/bin
# One worker more than there are cores, because tests often wait for a server or a child.
PYTEST := $(BIN)/pytest --numprocesses=$$(($$(nproc) + 1)) --dist=worksteal

# On RHEL and SLES, python3 is older than 3.10, and a newer Python has a name of its own.
CANDIDATES := $(BIN)/python python3 python3.14 python3.13 python3.12 python3.11 python3.10
PATH_IF_SUPPORTED := 'import os, sys; assert sys.version_info >= (3, 10); print(os.path.realpath(sys.executable))'
BASE_PYTHON := $(shell for python in $(or $(PYTHON),$(CANDIDATES)); do \
  $$python -c $(PATH_IF_SUPPORTED) 2>/dev/null && break; done)

# `python -m venv` keeps the interpreter of an existing environment, so clear one that differs.
ifneq ($(BASE_PYTHON),$(shell $(BIN)/python -c $(PATH_IF_SUPPORTED) 2>/dev/null || echo none))
.PHONY: .venv/ready
CLEAR := --clear
endif

.PHONY: demo test test-all test-slow lint docs references pins

demo: .venv/ready
	$(BIN)/hipbuild wheel hip-probe flash-attention examples/saxpy.toml --arch "$(ARCH)" --python $(BIN)/python

test: .venv/ready
	$(PYTEST) -m "(quick or not heavy) and not slow"

test-all: .venv/ready
	$(PYTEST)

test-slow: .venv/ready
	$(BIN)/pytest -m slow --capture=no

lint: .venv/ready docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/ready
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

pins: .venv/ready
	$(BIN)/python scripts/pin_toolchain.py

references: .venv/ready
	$(BIN)/cog -r -P -I scripts -p "from references import *" --verbosity=1 docs/concepts/*.md docs/reference/*.md
	$(BIN)/hipbuild recipe schema > recipes/recipe.schema.json

.venv/ready: pyproject.toml
	$(if $(BASE_PYTHON),,$(error hipbuild needs Python 3.10 or later. Install one, or specify it with PYTHON=PATH))
	"$(BASE_PYTHON)" -m venv $(CLEAR) .venv
	$(BIN)/python -m pip install --quiet --no-cache-dir "pip>=25.1"
	$(BIN)/python -m pip install --quiet --no-cache-dir --editable . --group dev
	$(BIN)/python -m compileall -q src
	touch $@
