PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PEERS := $(VENV)/.peers-installed
# Python compiles the few modules that are imported, where pip would compile them all.
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile
UV_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
# INSTALLER=uv is quicker, but ignores pip's settings, such as a mirror.
INSTALLER ?= pip
INSTALL_WITH_pip := $(PIP_INSTALL)
INSTALL_WITH_uv := $(PIP_INSTALL) --constraint requirements.txt uv && $(UV_INSTALL)
# The checks start hundreds of Pythons, which would each compile what they import again.
unexport PYTHONDONTWRITEBYTECODE

# Other Pythons and actionlint come from conda-forge. The name CONDA is taken: GitHub's runners
# set it to a folder.
CONDA_PROGRAM ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
CONDA_CREATE = $(or $(CONDA_PROGRAM),$(error This needs micromamba, mamba or conda on the PATH)) \
	create --quiet --yes --override-channels --channel conda-forge --prefix $(abspath $(@D))

.PHONY: book test part notebooks variations address lint tools peers colab versions cuda bench gpu

# Outputs and verdicts change without a page's source changing, so every page is rebuilt.
book: notebooks
	$(BIN)/jupyter-book build . --all --warningiserror --keep-going --quiet
	@echo "Open $(CURDIR)/_build/html/index.html"

# conftest.py forms the groups. Idle BLAS threads would spin on the other worker's core.
WORKERS ?= 2
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup \
	--no-loadscope-reorder
test: $(INSTALLED)
	$(PYTEST) $(ARGS)

# make part PART=bayes
part: $(INSTALLED)
	@test -n "$(PART)" -a -d "src/iclab/$(PART)" -a -d "tests/$(PART)" || \
		{ echo "Name a folder of src/iclab that has tests, as in: make part PART=bayes"; exit 1; }
	$(BIN)/ruff check src/iclab/$(PART) tests/$(PART)
	$(BIN)/ruff format --check src/iclab/$(PART) tests/$(PART)
	$(BIN)/mypy src/iclab/$(PART)
	$(PYTEST) src/iclab/$(PART) tests/$(PART) $(ARGS)

# After a change to the library: make notebooks ARGS="--force [CHAPTER ...]"
notebooks: $(INSTALLED)
	PYTHONPATH=book $(BIN)/python -m tooling.notebooks $(ARGS)

# Runs chapters with the settings that their first cells suggest.
variations: $(INSTALLED)
	PYTHONPATH=book $(BIN)/python -m tooling.variations $(ARGS)

# make address ARGS="https://github.com/OWNER/NAME"
address: $(INSTALLED)
	PYTHONPATH=book $(BIN)/python -m tooling.address $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: $(PEERS)
	$(BIN)/pytest tests/peers/test_*.py $(ARGS)

tools: $(foreach name,python3.11 python3.13 python3.14 actionlint,$(VENV)/$(name)/.installed)

# COLAB_VERSIONS names another list of Colab's packages, such as its newest `pip freeze`.
colab: $(INSTALLED) $(VENV)/python3.13/.installed $(VENV)/actionlint/.installed
	PATH="$(abspath $(VENV))/actionlint/bin:$$PATH" actionlint .github/workflows/*.yml
	OTHER_PYTHONS=$(VENV) $(BIN)/pytest -p no:cacheprovider tests/colab/test_colab.py \
		-m "$(COLAB_TESTS)" $(ARGS)

versions: $(INSTALLED) $(VENV)/python3.11/.installed $(VENV)/python3.14/.installed
	OTHER_PYTHONS=$(VENV) $(BIN)/pytest -p no:cacheprovider tests/versions/test_*.py $(ARGS)

cuda: $(VENV)/cuda/.installed
	PYTHONPATH=$(VENV)/cuda $(BIN)/pytest --confcutdir tests/cuda tests/cuda/test_*.py $(ARGS)

BENCHMARKS ?= simulate time_to_error other_priors train_classifier train_regressor score \
	hidden_states score_lm_eval tune
bench: $(PEERS)
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py $(ARGS); done

# Each of these can also be run alone, and downloads nothing.
GPU_BENCHMARKS := simulate time_to_error other_priors train_classifier train_regressor score \
	hidden_states
gpu: $(PEERS)
	$(PIP_INSTALL) --constraint requirements.txt --requirement benchmarks/gpu-requirements.txt
	$(BIN)/python benchmarks/gpu.py parity
	$(MAKE) bench BENCHMARKS="$(GPU_BENCHMARKS)" ARGS=--offline
	$(BIN)/python benchmarks/gpu.py paper-model

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL_WITH_$(INSTALLER)) --requirement requirements.txt --editable ".[book,test]"
	touch $@

$(PEERS): $(INSTALLED) tests/peers/requirements.txt
	$(PIP_INSTALL) --constraint requirements.txt --requirement tests/peers/requirements.txt
	touch $@

# Apart from the rest, since JAX looks for a GPU wherever it finds this plugin.
$(VENV)/cuda/.installed: $(INSTALLED) tests/cuda/requirements.txt
	rm -rf $(@D)
	$(UV_INSTALL) --no-deps --target $(@D) --requirement tests/cuda/requirements.txt
	touch $@

$(VENV)/python%/.installed:
	rm -rf $(@D)
	$(CONDA_CREATE) python=$*
	touch $@

$(VENV)/actionlint/.installed:
	rm -rf $(@D)
	$(CONDA_CREATE) actionlint shellcheck
	touch $@
