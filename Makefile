PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that `make test-newer` runs the tests on.
TORCH ?= 2.14.1
# A worker that runs out of tests takes some from another.
PYTEST := -m pytest -n logical --maxprocesses 8 --dist worksteal

# Each core has a worker, and small models gain nothing from more threads.
test test-quick test-newer: export OMP_NUM_THREADS = 1

.PHONY: demo test test-quick check bench test-newer models int8 reproducers notebooks browser system-browser

demo: $(VENV)/.for-users
	$(BIN)/python -m scripts.demo $(JUPYTER_ARGS)

test: $(VENV)/.for-developers node_modules/.package-lock.json browser
	$(BIN)/python $(PYTEST)

test-quick: $(VENV)/.for-developers node_modules/.package-lock.json browser
	$(BIN)/python $(PYTEST) -m "not slow"

check: $(VENV)/.for-developers node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent check

bench: $(VENV)/.for-developers browser
	$(BIN)/python -m benchmarks

models: $(VENV)/.for-developers
	$(BIN)/python -m scripts.models
	$(BIN)/python -m scripts.executorch_models

int8: $(VENV)/.for-developers
	$(BIN)/python -m scripts.int8

reproducers: $(VENV)/.for-developers
	$(BIN)/python -m scripts.reproducers

notebooks: $(VENV)/.for-developers
	$(BIN)/python -m scripts.notebooks

test-newer: node_modules/.package-lock.json browser
	$(PYTHON) -m venv .venv-$(TORCH)
	sed 's/^torch==.*/torch==$(TORCH)/' constraints.txt > .venv-$(TORCH)/constraints.txt
	.venv-$(TORCH)/bin/pip install --quiet --upgrade "pip>=25.1"
	.venv-$(TORCH)/bin/pip install --quiet -c .venv-$(TORCH)/constraints.txt -e ".[all]" --group dev
	.venv-$(TORCH)/bin/python $(PYTEST)

browser: system-browser $(VENV)/.for-developers
	$(has_chromium) || $(BIN)/playwright install chromium

# It needs no Python, so `make -j` overlaps it with pip. It waits for npm, which may hold apt.
system-browser: node_modules/.package-lock.json
	$(has_chromium) || $(call debian,chromium) || echo "Using Playwright's Chromium."
	$(has_firefox) || $(call debian,firefox-esr) || echo "Two tests need Firefox on PATH."

$(VENV)/.for-users: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet -c constraints.txt -e ".[all]"
	touch $@

$(VENV)/.for-developers: $(VENV)/.for-users
	$(BIN)/pip install --quiet -c constraints.txt --group dev
	touch $@

node_modules/.package-lock.json: package-lock.json
	command -v npm || $(call debian,npm) || { echo "Install npm and put it on PATH."; exit 1; }
	npm ci --no-audit --no-fund

has_chromium = command -v chromium || command -v chromium-browser
has_firefox = command -v firefox-esr || command -v firefox
debian = { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y $(1); }
