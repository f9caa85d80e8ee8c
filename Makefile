PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PEERS := $(VENV)/.peers-installed

# Colab's Python and actionlint come from conda-forge.
CONDA ?= $(shell command -v micromamba || echo conda)
TOOLS := $(abspath $(VENV))/tools
COLAB := $(VENV)/colab

.PHONY: book test notebooks address lint peers colab bench gpu

# Outputs and verdicts change without a page's source changing, so every page is rebuilt.
book: notebooks
	$(BIN)/jupyter-book build . --all --warningiserror --keep-going --quiet
	@echo "Open $(CURDIR)/_build/html/index.html"

# A file stays with one worker, since a notebook's cells share a kernel.
WORKERS ?= 2
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile

# After a change to the library: make notebooks ARGS="--force [CHAPTER ...]"
notebooks: $(INSTALLED)
	PYTHONPATH=book $(BIN)/python -m tooling.notebooks $(ARGS)

# make address ARGS="https://github.com/OWNER/NAME"
address: $(INSTALLED)
	PYTHONPATH=book $(BIN)/python -m tooling.address $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: $(PEERS)
	$(BIN)/pytest tests/peers/test_*.py

colab: $(INSTALLED) $(COLAB)/.installed
	PATH="$(TOOLS)/bin:$$PATH" actionlint .github/workflows/*.yml
	COLAB_ENV=$(COLAB) $(BIN)/pytest -p no:cacheprovider tests/colab/test_colab.py $(ARGS)

BENCHMARKS ?= simulate train_classifier train_regressor score tune
bench: $(PEERS)
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done

gpu: $(PEERS)
	$(BIN)/python benchmarks/gpu.py parity
	$(MAKE) bench BENCHMARKS="simulate train_classifier train_regressor score"
	$(BIN)/python benchmarks/gpu.py paper-model

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt --editable ".[book,test]"
	touch $@

$(PEERS): $(INSTALLED) tests/peers/requirements.txt
	$(BIN)/pip install --quiet --constraint requirements.txt --requirement tests/peers/requirements.txt
	touch $@

$(COLAB)/.installed: tests/colab/requirements.txt
	rm -rf $(TOOLS) $(COLAB)
	$(CONDA) create --quiet --yes --prefix $(TOOLS) --override-channels --channel conda-forge \
		python=3.13 actionlint shellcheck
	$(TOOLS)/bin/python -m venv $(COLAB)
	$(COLAB)/bin/pip install --quiet --requirement tests/colab/requirements.txt
	touch $@
