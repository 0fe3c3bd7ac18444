"""Has the test runners that a trial starts write to $BIREME_TESTS.

Every Python of the trial loads this, so the rest is loaded only once a runner starts. No variable
of pytest's own is set: a Python that does not see this folder runs as it would without us.
"""

from __future__ import annotations

import os
import sys

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str) -> Any:
    """The job may have changed `sys.path` by now."""
    if name not in sys.modules:
        from importlib.machinery import SourceFileLoader

        module = type(sys)(name)
        SourceFileLoader(name, os.path.join(_HERE, name + ".py")).exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _after_init(kind: str, then: Callable[[Any], None]) -> Callable[[Any], None]:
    def mend(module: Any) -> None:
        if not hasattr(module, kind):
            return
        original = getattr(module, kind).__init__

        def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
            original(self, *arguments, **keywords)
            try:
                then(self)
            except Exception:  # a runner that we do not understand goes unreported
                return

        __init__.__wrapped__ = original  # type: ignore[attr-defined]
        getattr(module, kind).__init__ = __init__

    return mend


def install() -> None:
    path = os.environ["BIREME_TESTS"]

    def watcher(name: str) -> Callable[[Any], None]:
        return lambda runner: _load(name).watch(runner, _load("bireme_outcomes").writer(path))

    def pass_on(request: Any) -> None:
        """tox gives its commands none but the variables that it is told to."""
        if request.run_id.startswith("commands"):
            search = ":".join(filter(None, (_HERE, request.env.get("PYTHONPATH"))))
            ours = {
                n: os.environ[n] for n in ("BIREME_TESTS", "BIREME_CHECKOUT") if n in os.environ
            }
            request.env = {**request.env, **ours, "PYTHONPATH": search}

    after_import = __import__("bireme_imports").after_import
    after_import("_pytest.config", _after_init("PytestPluginManager", watcher("bireme_pytest")))
    after_import("unittest.result", _after_init("TestResult", watcher("bireme_unittest")))
    after_import("tox.execute.request", _after_init("ExecuteRequest", pass_on))
