VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/fewlabel demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	@$(PYTHON) -c '' 2>/dev/null || { echo "This needs Python $(VERSION): install it from python.org, or name it with make PYTHON=PATH." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
