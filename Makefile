PYTHON ?= python3
ARCH ?= gfx90a
BIN := .venv/bin

.PHONY: demo test test-quick test-slow lint docs references pins

demo: .venv/ready
	$(BIN)/hipbuild wheel hip-probe flash-attention examples/saxpy.toml --arch "$(ARCH)" --python $(BIN)/python

test: .venv/ready
	$(BIN)/pytest --numprocesses=3 --dist=worksteal

test-quick: .venv/ready
	$(BIN)/pytest --numprocesses=3 --dist=worksteal -m "not heavy and not slow"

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
	$(BIN)/cog -r -P -I scripts -p "from references import *" --verbosity=1 docs/reference/*.md
	$(BIN)/hipbuild recipe schema > recipes/recipe.schema.json

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-cache-dir "pip>=25.1"
	$(BIN)/python -m pip install --quiet --no-cache-dir --editable . --group dev
	$(BIN)/python -m compileall -q src
	touch $@
