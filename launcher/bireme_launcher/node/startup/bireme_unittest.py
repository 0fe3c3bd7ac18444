"""Writes what unittest's result objects are told. Runs in the job's Python, 3.7 or later."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from bireme_launcher.node.startup.bireme_outcomes import Writer

_harmless = contextlib.suppress(Exception)
# What stands in for the tests of a module that did not load, or whose shared fixture did not.
_GROUP = re.compile(r"unittest\.loader\.\w+\.(.+)|setUp(?:Class|Module) \((.+)\)")
_EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)


class _Listener:
    """Its methods are named as those of the result that they overhear."""

    def __init__(self, out: Writer) -> None:
        self.out = out
        self.begun = False
        self.concluded = False

    def _write(self, test: Any, **news: Any) -> None:
        if not self.begun:
            self.begun = True
            self.out.write({"runner": "unittest"})
        group = _GROUP.fullmatch(test.id())
        name = (group[1] or group[2]) if group else test.id()
        file = getattr(sys.modules.get(type(test).__module__), "__file__", None)
        file = file and self.out.in_checkout(file)
        self.out.write({"test": name, "group": bool(group), "file": file, **news})

    def _conclude(self, test: Any, **news: Any) -> None:
        self.concluded |= not hasattr(test, "test_case")
        self._write(test, **news)

    def _error(self, error: Any) -> dict[str, Any]:
        kind, value, trace = error
        message = f"{kind.__name__}: {value}"
        if message.startswith("ImportError: Failed to import test module"):
            return self.out.error(_EXCEPTION.findall(message)[-1])
        own = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(trace)
            if "__unittest" not in frame.f_globals
        ]
        return self.out.error(message, *(own[-1] if own else ("", 0)))

    def startTest(self, result: Any, test: Any) -> None:
        self.out.enter(result)
        self.concluded = False
        self._write(test, outcome="started")

    def stopTest(self, result: Any, test: Any) -> None:
        self.out.leave()
        if result.shouldStop:
            self.out.write({"stopped": "failfast" if result.failfast else "other"})
        if not self.concluded and sys.exc_info()[0] is None:
            # unittest says no more of a test once one of its subtests has failed or skipped.
            self._write(test, outcome="skipped", detail="not all of its subtests passed")

    def addSuccess(self, result: Any, test: Any) -> None:
        self._conclude(test, outcome="passed")

    def addFailure(self, result: Any, test: Any, err: Any) -> None:
        self._conclude(test, **self._error(err))

    addError = addFailure

    def addSkip(self, result: Any, test: Any, reason: str) -> None:
        self._conclude(test, outcome="skipped", detail=str(reason))

    def addExpectedFailure(self, result: Any, test: Any, err: Any) -> None:
        self._conclude(test, outcome="xfailed")

    def addUnexpectedSuccess(self, result: Any, test: Any) -> None:
        self._conclude(test, outcome="xpassed")

    def addSubTest(self, result: Any, test: Any, subtest: Any, err: Any) -> None:
        self._write(subtest, **(self._error(err) if err else {"outcome": "passed"}))


_listener = functools.lru_cache(maxsize=None)(_Listener)
# The calls under way. A method that calls the one that it overrides is heard once.
_calls: set[tuple[int, str]] = set()


def _overheard(method: Any, name: str, listener: _Listener) -> Any:
    @functools.wraps(method)
    def overheard(result: Any, *arguments: Any, **keywords: Any) -> Any:
        call, owner = (id(result), name), listener.out.owner
        if call in _calls or (owner is not None and owner is not result):
            return method(result, *arguments, **keywords)
        with _harmless:
            getattr(listener, name)(result, *arguments, **keywords)
        _calls.add(call)
        try:
            return method(result, *arguments, **keywords)
        finally:
            _calls.discard(call)

    overheard.bireme_overhears = True  # type: ignore[attr-defined]
    return overheard


def watch(result: Any, out: Writer) -> None:
    """The class is changed rather than the result, which some runners pickle."""
    kind = type(result)
    for name in dir(_Listener) if out.owner is None else ():
        method = getattr(kind, name, None)
        if not name.startswith("_") and method and not hasattr(method, "bireme_overhears"):
            setattr(kind, name, _overheard(method, name, _listener(out)))
