"""Reads the summary that pytest or unittest printed, for a run that our hooks did not reach."""

import re
from collections import Counter
from collections.abc import Callable

from bireme_bisect.suites.report import Case, Outcome, Report, Stop, add, one_run

_COLOUR = re.compile(r"\x1b\[[\d;]*m|\r")
_KINDS = "passed|failed|skipped|deselected|xfailed|xpassed|errors?"
_COUNT = r"[1-9]\d* [a-z ]{4,20}"
_TOTALS = re.compile(
    rf"^(?:=+ )?((?:{_COUNT}, )*{_COUNT}|no tests ran) in \d+\.\d\d(?:s| seconds)[ \d:()=]*$", re.M
)
_RAN = re.compile(r"^Ran (\d+) tests? in [\d.]+s\n\n(?:OK|FAILED|NO TESTS RAN)(.*)", re.M)
_ID = r"(?P<id>[^\s:]+\.\w+::[^\s\[]+(?:\[.*?\])?)"
_WORD = r"(?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)"
_TEST = r"(?P<function>\w+) \((?P<id>[\w.]+)\)"
_NAMED = tuple(
    re.compile(pattern, re.M)
    for pattern in (
        rf"^{_ID}(?: <- \S+)? {_WORD}\b",
        rf"^(?:\[gw\d+\] (?:\[ *\d+%\] )?)?{_WORD} {_ID}(?: - (?P<error>.*)| *$)",
        rf"^{_TEST}(?:\n.*)?? \.\.\. (?P<word>ok|FAIL|ERROR|skipped|expected failure)\b",
        rf"^(?P<word>FAIL|ERROR): {_TEST}(?:.*\n(?:.*\n)?-+\nTrace.*\n(?: .*\n)+(?P<error>.*))?",
    )
)
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(("PASSED", "XPASS", "ok"), "passed"),
    **dict.fromkeys(("FAILED", "ERROR", "FAIL"), "failed"),
    **dict.fromkeys(("SKIPPED", "skipped"), "skipped"),
    **dict.fromkeys(("XFAIL", "expected failure"), "xfailed"),
}
_PROGRESS = re.compile(r"^(\S+\.py) ((?:[.sxXFER]+ *\[ *\d+%\]\n)+)", re.M)
_STOPS: dict[Stop, re.Pattern[str]] = {
    "failfast": re.compile(r"^!+ .*stopping after \d+ failures? !", re.M),
    "collection": re.compile(r"^!+ Interrupted: \d+ errors? during collection", re.M),
    "other": re.compile(r"^!+ (?:KeyboardInterrupt|Interrupted|_pytest\.outcomes\.Exit)", re.M),
}


def read_printed(log: str, clean: Callable[[str], str]) -> Report:
    if not re.search(rf" (?:{_KINDS}|warnings?|ran|tests?) in \d", log := _COLOUR.sub("", log)):
        return Report()
    totals: Counter[str] = Counter()
    pytest, unittest = _TOTALS.findall(log), _RAN.findall(log)
    for line in pytest:
        for count, kind in re.findall(rf"(\d+) ({_KINDS})", line):
            totals[kind] += int(count)
    if not (totals or unittest or "no tests ran" in pytest):
        return Report()
    ran = sum(totals[kind] for kind in ("passed", "failed", "xpassed", "error", "errors"))
    unrun = totals.total() - ran
    for count, details in unittest:
        missed = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d+)", details)))
        ran, unrun = ran + max(int(count) - missed, 0), unrun + missed
    by_file = {file: len(re.findall("[sx]", marks)) for file, marks in _PROGRESS.findall(log)}
    stopped = next((stop for stop, pattern in _STOPS.items() if pattern.search(log)), None)
    # A file's marks leave out its deselected tests.
    by_file = {} if totals["deselected"] else by_file
    return Report(_named(log, clean), ("printed",), stopped, ran, unrun, by_file)


def _named(log: str, clean: Callable[[str], str]) -> dict[str, Case]:
    told: dict[tuple[str, Outcome], str] = {}
    for pattern in _NAMED:
        for match in pattern.finditer(log):
            name = match["id"]
            if function := match.groupdict().get("function"):
                name = f"{name.removesuffix('.' + function)}.{function}"
            told[clean(name), _OUTCOMES[match["word"]]] = match.groupdict().get("error") or ""
    cases: dict[str, Case] = {}
    for (name, outcome), error in told.items():
        add(cases, one_run(name, outcome, "printed", clean(error)))
    return cases
