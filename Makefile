PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: serve test test-full lint

serve: $(VENV)/.serve
	$(BIN)/tercet serve $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest $(ARGS)

test-full: $(VENV)/.full
	$(BIN)/pytest -m "" $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VENV)/linked/tercet && ln -sf $(abspath model server weights) $(VENV)/linked/tercet
	$(BIN)/pyright

# The release of torch that CI tests. Any from 2.11 on works: `make serve TORCH=torch`.
TORCH ?= torch==2.13.0

$(VENV)/.serve: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install "$(TORCH)" --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.serve
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/.full: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable ".[full]"
	touch $@
