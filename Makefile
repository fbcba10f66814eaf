# Every target does its own set-up in .venv. It needs Python 3.15 or later, and make.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test docs setup export lint sync notebooks

demo: setup
	$(BIN)/thc-nb demo

# Without Quarto the site is not built, and pytest lists its checks as skipped.
# Two jobs run at once, and their libraries' threads would only fight over the cores.
test: export OMP_NUM_THREADS = 1
test: setup
	$(MAKE) --no-print-directory --jobs 2 $(if $(shell command -v quarto),docs) notebooks lint sync
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(PYTEST)

# nbdev would try to install a missing Quarto with sudo. Several Quartos at once fight over one cache.
docs: setup
	@command -v quarto >/dev/null || { echo "The site needs Quarto: https://quarto.org"; exit 1; }
	PYTHONPATH=$(CURDIR)/nbs $(BIN)/nbdev-docs --n-workers 1
	$(BIN)/python nbs/_finish_site.py

setup: .venv/installed

.venv/installed: settings.ini pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# After editing a notebook.
export: setup
	$(BIN)/ruff format --quiet
	$(BIN)/nbdev-clean
	for notebook in *.ipynb; do $(BIN)/nbdev-clean --fname $$notebook; done
	$(BIN)/nbdev-export

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# In one process, so that the libraries are imported once.
notebooks: setup
	$(BIN)/nbdev-test --n-workers 0

# Exporting into an empty copy finds a renamed module's old file as well as a hand edit.
sync: setup
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
	cp -R nbs pyproject.toml _quarto.yml "$$copy" && mkdir "$$copy/thc_nb" && cp thc_nb/__init__.py "$$copy/thc_nb" && \
	(cd "$$copy" && $(BIN)/nbdev-export) && \
	diff -r -x __pycache__ -x templates -x py.typed thc_nb "$$copy/thc_nb" || \
	{ echo "thc_nb/ does not match nbs/. Edit the notebooks, then run: make export"; exit 1; }
