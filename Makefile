PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

# extsmith needs neither a compiler nor Python's headers, but the plain builds that the tests compare it with do.
# Where they are absent, conda-forge's are put in .envs/.
HEADERS := $(wildcard $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h)
TESTS := $(if $(HEADERS),.venv,.envs/tests)
COMPILER := $(if $(shell command -v g++),,.envs/compiler/.ready)
PYTEST := $(if $(COMPILER),PATH="$$PATH:$(CURDIR)/.envs/compiler/bin" )$(TESTS)/bin/pytest
QUICK := tests/logs tests/diagnose tests/project tests/docs/test_pages.py tests/probe/test_condarc.py \
  $(addprefix tests/cli/test_,surface.py other_systems.py) \
  $(addprefix tests/fetch/test_,specs.py archives.py) \
  $(addprefix tests/knowledge/test_,api.py versions.py targets.py) \
  $(addprefix tests/mend/test_,samples.py cxx_rules.py python_rules.py shuffles.py port.py) \
  $(addprefix tests/report/test_,explanation.py masking.py) \
  $(addprefix tests/toolchain/test_,choose.py rocm_choice.py)

.PHONY: demo test test-quick test-real lint docs
.SECONDARY:

# Builds a small real extension from PyPI, and calls it.
demo: .venv/.extsmith .venv/.torch
	$(BIN)/extsmith install --python .venv --cpu-only --yes torchsort==0.1.10
	$(BIN)/python -c "import torch, torchsort; print(torchsort.soft_rank(torch.tensor([[8., 0., 5.]])))"

# `make test ONLY=tests/logs` runs a part.
test: $(TESTS)/.dev $(TESTS)/.torch $(COMPILER)
	$(PYTEST) -n 2 --dist worksteal $(ONLY)

# A subset that needs no compiler and no network: under a minute.
test-quick: .venv/.dev .venv/.torch
	$(BIN)/pytest -n 2 --dist worksteal $(QUICK)

# Real packages against several torches: hours on 2 cores. CONTRIBUTING.md says what it needs.
test-real: $(TESTS)/.dev $(TESTS)/.torch $(COMPILER)
	$(PYTEST) -m real -v $(ONLY)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/, and fails on a broken link.
docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

.venv/bin/pip:
	$(PYTHON) tools/make_venv.py .venv

.envs/tests/bin/pip: .envs/python/.ready
	.envs/python/bin/python tools/make_venv.py .envs/tests

.envs/%/.ready: | .venv/.extsmith
	$(BIN)/python tools/provide.py $* $(@D)
	@touch $@

%/.extsmith: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable .
	@touch $@

%/.dev: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable '.[dev]'
	@touch $@

%/.torch: | %/bin/pip
	$*/bin/pip install --quiet '$(TORCH)' numpy 'setuptools>=77'
	@touch $@
