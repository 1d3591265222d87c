# make lab     open the course in JupyterLab
# make test    run the tests and every solution notebook
# make book    build the lessons and the manual into a site, in build/book
# make lint    ruff and mypy
#
# Each creates .venv first. To use an environment that already has torch and Triton, name its
# interpreter: make lab PYTHON=python. Only what it lacks is installed there.

BASE_PYTHON ?= python3
VENV ?= .venv
EXTRA ?= course
SITE ?= build/book
JOBS ?= $(shell n=$$(env -u OMP_NUM_THREADS nproc); echo $$((n < 8 ? n : 8)))

ifeq ($(origin PYTHON), command line)
READY = own-environment
else
PYTHON = $(VENV)/bin/python
READY = $(VENV)/.has-$(EXTRA)
endif

.PHONY: lab test book lint env own-environment

lab: $(READY)
	@echo "==> Starting JupyterLab on the course's contents. Press Ctrl-C twice to stop it"
	@$(PYTHON) -m jupyterlab --LabApp.default_url=/course \
		--ServerApp.jpserver_extensions ffn_tutorial._cli.contents=True $(ARGS)

test: $(READY)
	@echo "==> Running the tests and every solution notebook, $(JOBS) at a time"
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --nbval -n $(JOBS) --dist loadgroup $(ARGS)

book:
	@$(MAKE) --no-print-directory env EXTRA=book
	@echo "==> Building the site from the stored solutions and the manual"
	@$(PYTHON) scripts/book "$(SITE)"

lint:
	@$(MAKE) --no-print-directory env EXTRA=dev
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

env: $(READY)
	@:

$(VENV)/.has-%: pyproject.toml
	@$(BASE_PYTHON) scripts/create_env.py $(VENV) $*
	@touch $@

own-environment:
	@echo "==> Using $(PYTHON), and installing only what it lacks"
	@$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
