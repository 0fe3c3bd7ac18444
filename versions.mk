# The tests at both ends of what Bireme accepts. Neither has PyTorch, so the tests that need it skip.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.14
ENDS := .venv-oldest .venv-newest
TEST_TOOLS := editables hatchling hypothesis jsonschema markdown-it-py packaging pytest \
	pytest-timeout pytest-xdist

.PHONY: test-versions test-versions-slice

# With the dashboard, since the tests of the Jobs API start a stock cluster from it.
.venv-oldest/installed: pyproject.toml constraints-oldest.txt versions.mk
	$(OLDEST_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint constraints-oldest.txt --editable . 'ray[default]' $(TEST_TOOLS)
	touch $@

.venv-newest/installed: pyproject.toml constraints.txt versions.mk
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint constraints.txt --editable '.[client]' $(TEST_TOOLS)
	touch $@

test-versions: $(ENDS:=/installed)
	.venv-oldest/bin/pytest --numprocesses 3 --dist loadfile $(TESTS)
	.venv-newest/bin/pytest --numprocesses 3 --dist loadfile $(TESTS)

test-versions-slice:
	$(MAKE) test-versions TESTS="$(SLICE)"
