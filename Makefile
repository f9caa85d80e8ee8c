PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PEERS := $(VENV)/.peers-installed

.PHONY: book test notebooks lint peers bench

# Outputs and verdicts change without a page's source changing, so every page is rebuilt.
book: notebooks
	$(BIN)/jupyter-book build . --all --warningiserror --keep-going --quiet
	@echo "Open $(CURDIR)/_build/html/index.html"

test: $(INSTALLED)
	$(BIN)/pytest

# After a change to the library: make notebooks ARGS="--force [CHAPTER ...]"
notebooks: $(INSTALLED)
	PYTHONPATH=book $(BIN)/python -m tooling.notebooks $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: $(PEERS)
	$(BIN)/pytest tests/peers/test_*.py

bench: $(PEERS)
	$(BIN)/python benchmarks/simulate.py
	$(BIN)/python benchmarks/training_step.py
	$(BIN)/python benchmarks/tune.py

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt --editable ".[book,test]"
	touch $@

$(PEERS): $(INSTALLED) tests/peers/requirements.txt
	$(BIN)/pip install --quiet --constraint requirements.txt --requirement tests/peers/requirements.txt
	touch $@
