"""Reads what our hooks in pytest and unittest wrote to $BIREME_TESTS."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, get_args

from bireme_bisect.suites.errors import steady_code
from bireme_bisect.suites.report import Case, Outcome, Report, Source, Stop, add, one_run, split_id

_OUTCOMES, _STOPS = get_args(Outcome), get_args(Stop)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def read_recorded(lines: Iterable[bytes], clean: Callable[[str], str]) -> Report:
    """`clean` makes the job's own text fit to be stored."""
    cases: dict[str, Case] = {}
    sources: set[Source] = set()
    source: Source = "pytest"
    running: dict[str, Case] = {}
    # A pass is held back until the test starts again, since its teardown may yet fail.
    passed: dict[str, Case] = {}
    stopped: Stop | None = None
    for line in lines:
        try:
            record = json.loads(line)
            if record.get("runner") in ("pytest", "unittest"):
                sources.add(source := record["runner"])
            elif record.get("stopped") in _STOPS:
                stopped = record["stopped"]
            elif record["outcome"] in _OUTCOMES:
                case = _case(record, source, clean)
                running.pop(case.id, None)
                if (earlier := passed.pop(case.id, None)) and not case.failed:
                    add(cases, earlier)
                if case.outcome in ("started", "passed"):
                    (running if case.outcome == "started" else passed)[case.id] = case
                else:
                    add(cases, case)
        except (ValueError, KeyError, TypeError, AttributeError):
            # A process was killed as it wrote.
            continue
    for case in (*passed.values(), *running.values()):
        add(cases, case)
    for case in list(cases.values()):
        if not case.file and " " in case.id and (parent := cases.get(_parent(case.id))):
            cases[case.id] = replace(case, file=parent.file)
    return Report(cases, tuple(sorted(sources)), stopped)


def _case(record: Any, source: Source, clean: Callable[[str], str]) -> Case:
    detail = clean(record.get("detail", ""))
    code = steady_code(detail, *map(clean, record.get("code", ("", ""))))
    name = clean(_ADDRESS.sub("", record["test"]))
    case = one_run(name, record["outcome"], source, detail, code)
    if len(record) == 2:
        return case
    file, values = str(record.get("file", "")), str(record.get("values", ""))
    return replace(case, group="group" in record, file=file, values=values)


def _parent(name: str) -> str:
    """Of a subtest."""
    stem, case = split_id(name)
    return stem + re.split(r"(?<!,) [\[(]", case)[0]
