# Each target installs what it needs into virtualenvs in this folder.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The tests start thousands of Pythons, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-needs test-fast test-long test-optional lint benchmarks hazards soak clean

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --constraint constraints.txt --editable .
	touch $@

$(VENV)/dev-installed: $(VENV)/installed requirements-dev.txt
	$(PIP) --no-compile --constraint constraints.txt --requirement requirements-dev.txt
	touch $@

# Paddle 2.6.2 needs older packages than ours, and has no wheel for Python 3.13.
.venv-paddle/installed: configs/paddle-ctr/requirements.txt
	@if $(PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 13))'; then \
		$(PYTHON) -m venv .venv-paddle && \
		.venv-paddle/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
			paddlepaddle==2.6.2 --requirement $< && touch $@; \
	else echo "Paddle 2.6.2 has no wheel for this Python, so its tests will skip."; fi

# Stock clusters for the tests of http://, with another Ray and Python than ours and no Bireme.
STOCK := .venv-ray-oldest/installed .venv-ray-newest/installed
stock = @if $(1) -V >/dev/null 2>&1; then $(1) -m venv $(@D) && \
		$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile $(2) && \
		touch $@; \
	else echo "There is no $(1), so the tests that need $(@D) will skip."; fi

.venv-ray-oldest/installed: constraints-oldest.txt
	$(call stock,$(OLDEST_PYTHON),--constraint $< 'ray[default]')

.venv-ray-middle/installed:
	$(call stock,$(OLDEST_PYTHON),'ray[default]==2.40.0')

.venv-ray-newest/installed: constraints.txt
	$(call stock,$(NEWEST_PYTHON),--constraint $< 'ray[default]')

# For test hosts that have no Ray and no way out.
.wheels/downloaded: constraints.txt | $(VENV)/dev-installed
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --dest $(@D) \
		--constraint constraints.txt 'ray[default]'
	touch $@

demo: install
	$(BIN)/python configs/demo/demo.py

test-needs: $(VENV)/dev-installed .venv-paddle/installed .wheels/downloaded $(STOCK)

# Much of the time is spent waiting for processes, so there are more workers than cores.
test: test-needs
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(TESTS)

test-long: test-needs
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m long $(TESTS)

# tests/worker is left out whole, since merely collecting it imports PyTorch.
test-fast: $(VENV)/dev-installed
	$(BIN)/pytest --numprocesses 2 -m "not slow and not optional and not long" --ignore tests/worker $(TESTS)

test-optional: $(VENV)/dev-installed $(STOCK) .venv-ray-middle/installed
	$(BIN)/pytest -m optional $(TESTS)

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/dev-installed .venv-paddle/installed
	$(PIP) --constraint constraints.txt git-bayesect
	$(BIN)/python benchmarks/launch.py
	$(BIN)/python benchmarks/nodes.py
	$(BIN)/python benchmarks/long_journal.py
	$(BIN)/python benchmarks/bisect_overhead.py
	$(BIN)/python benchmarks/read_logs.py
	$(BIN)/python benchmarks/placement.py
	$(BIN)/python benchmarks/pservers/speed.py
	$(BIN)/python benchmarks/search_scale.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/narrowing.py

# HAZARDS takes options, as in `make hazards HAZARDS="--only lfs --histories 20"`.
hazards: $(VENV)/dev-installed
	$(BIN)/python -m benchmarks.hazards $(HAZARDS)

# SOAK takes options, as in `make soak SOAK="--only link --faults 10"`.
soak: $(VENV)/dev-installed
	$(BIN)/python -m benchmarks.soak $(SOAK)

include versions.mk

clean:
	rm -rf $(VENV) .venv-* .wheels
