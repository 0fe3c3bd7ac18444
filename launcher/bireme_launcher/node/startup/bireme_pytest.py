"""A pytest plugin that writes each test's outcome. Runs in the job's Python, 3.7 or later."""

from __future__ import annotations

import contextlib
import hashlib
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from bireme_launcher.node.startup.bireme_outcomes import Writer

# What a hook raises would end the session.
_harmless = contextlib.suppress(Exception)
_ERROR = re.compile(r"^E +(\S.*)", re.MULTILINE)
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception)\b")


def _plain(value: Any, depth: int = 4) -> bool:
    """Whether its `repr` runs none of the job's code, and is the same in every run."""
    if type(value) in (tuple, list, dict):
        items = value.items() if isinstance(value, dict) else value
        return depth > 0 and len(value) < 100 and all(_plain(item, depth - 1) for item in items)
    return type(value) in (str, bytes, int, float, bool, type(None))


def _values(item: Any) -> str:
    """They tell a case whose id has changed."""
    values = list(item.callspec.params.values()) if hasattr(item, "callspec") else []
    if not (values and _plain(values)):
        return ""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:8]


def _describe(subtest: Any) -> str:
    values = ", ".join(f"{name}={value}" for name, value in subtest.kwargs.items())
    return (f" [{subtest.msg}]" if subtest.msg else "") + f" ({values})"


class _Plugin:
    def __init__(self, out: Writer) -> None:
        self._out = out
        self._config: Any = None
        # Under xdist, the controller hears of every outcome but collects nothing.
        self._worker: str | None = None
        self._uncollected = False

    def _id(self, nodeid: str) -> str:
        """As pytest prints it."""
        return str(self._config.cwd_relative_nodeid(nodeid))

    def _list(self, items: Any, outcome: str) -> None:
        if self._worker in (None, "gw0"):
            self._out.write(*(self._listing(item, outcome) for item in items))

    def _listing(self, item: Any, outcome: str) -> dict[str, Any]:
        file = self._out.in_checkout(str(getattr(item, "path", None) or item.fspath))
        name = self._id(item.nodeid)
        return {"test": name, "outcome": outcome, "file": file, "values": _values(item)}

    def pytest_sessionstart(self, session: Any) -> None:
        with _harmless:
            self._config = session.config
            self._worker = getattr(self._config, "workerinput", {}).get("workerid")
            if not self._worker:
                self._out.write({"runner": "pytest"})

    def pytest_collection(self) -> None:
        # No sooner, since xdist's workers have to inherit the variable.
        with _harmless:
            self._out.enter(self)

    def pytest_deselected(self, items: Any) -> None:
        with _harmless:
            self._list(items, "deselected")

    def pytest_collection_finish(self, session: Any) -> None:
        with _harmless:
            self._list(session.items, "collected")

    def pytest_collectreport(self, report: Any) -> None:
        with _harmless:
            if not (self._worker or report.passed):
                self._uncollected |= report.failed
                root = getattr(self._config, "rootpath", None) or self._config.rootdir
                file = self._out.in_checkout(f"{root}/{report.nodeid.partition('::')[0]}")
                name = self._id(report.nodeid)
                self._out.write({"test": name, "group": True, "file": file, **self._news(report)})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        with _harmless:
            if not self._worker:
                self._out.write({"test": self._id(nodeid), "outcome": "started"})

    def pytest_runtest_logreport(self, report: Any) -> None:
        with _harmless:
            # An attempt that a plugin will repeat has an outcome of the plugin's own.
            told = report.failed or report.skipped or (report.passed and report.when == "call")
            if told and not self._worker:
                name = self._id(report.nodeid)
                subtest = getattr(report, "context", None)
                if hasattr(subtest, "kwargs"):
                    name += _describe(subtest)
                self._out.write({"test": name, **self._news(report)})

    def _news(self, report: Any) -> dict[str, Any]:
        why = report.longrepr
        if report.passed:
            return {"outcome": "passed"}
        if report.skipped and hasattr(report, "wasxfail"):
            return {"outcome": "xfailed", "detail": report.wasxfail}
        if report.skipped:
            reason = str(why[-1]) if isinstance(why, (tuple, list)) else ""
            return {"outcome": "skipped", "detail": re.sub(r"^Skipped:? ?", "", reason)}
        crash = getattr(why, "reprcrash", None)
        text = crash.message if crash else str(why)
        if re.match(r"\[XPASS\(strict\)\]|(Failed: )?Unexpected success", text):
            return {"outcome": "xpassed"}
        if crash:
            return self._out.error(text, str(crash.path), crash.lineno)
        lines = _ERROR.findall(text)
        named = [line for line in lines if _EXCEPTION.match(line)]
        if re.match(r"[wW]orker '\w+' crashed", text):
            text = "its worker crashed while running it"
        return self._out.error((named[-1:] or lines or [text])[0])

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        with _harmless:
            most = self._config.getoption("maxfail")
            if self._worker:
                return
            if most and session.testsfailed >= most:
                self._out.write({"stopped": "failfast"})
            elif exitstatus not in (0, 1, 5):
                self._out.write({"stopped": "collection" if self._uncollected else "other"})

    def pytest_unconfigure(self) -> None:
        if self._out.owner is self:
            self._out.leave()


def watch(manager: Any, out: Writer) -> None:
    if out.owner is None:
        # Only the first answer to this hook counts, so one that gives none has to come before it.
        sys.modules["pluggy"].HookimplMarker("pytest")(tryfirst=True)(_Plugin.pytest_collection)
        manager.register(_Plugin(out), "bireme")
