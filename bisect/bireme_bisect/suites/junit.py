"""Reads JUnit XML, in the dialects of Maven, CTest, GoogleTest, Go's tools, pytest and others."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from bireme_bisect.suites.report import Case, Outcome, Report, add, one_run

_ROOTS = ("testsuites", "testsuite")
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed", "ignored"}
# These say no more than that it failed.
_BARE = {"", "failed", "failure", "error"}
_PLACE = re.compile(r"\s*(?:\S+\.\w+:\d+:?\s*)?")


class NotJUnit(ValueError):
    pass


def read_junit(path: Path, clean: Callable[[str], str], *, ignoring: str | None = None) -> Report:
    """`ignoring` names a suite whose tests are known already."""
    cases: dict[str, Case] = {}
    suites: list[str] = []
    try:
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                tag = _tag(element)
                if event == "start":
                    if tag in _ROOTS:
                        suites.append(element.get("name", ""))
                    elif not suites:
                        raise NotJUnit(f"it starts with <{tag}>, not <testsuites> or <testsuite>")
                elif tag == "testcase":
                    if suites[-1] != ignoring:
                        add(cases, _case(element, suites[-1], clean))
                    element.clear()
                elif tag in _ROOTS:
                    suites.pop()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise NotJUnit(str(error)) from error
    except OSError as error:
        raise NotJUnit(error.strerror) from error
    return Report(cases, ("junit",))


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _case(element: ElementTree.Element, suite: str, clean: Callable[[str], str]) -> Case:
    name, owner = element.get("name", "").strip(), element.get("classname", suite).strip()
    name = clean(name if owner in ("", name) else f"{owner}::{name}")
    children = {_tag(child): child for child in reversed(element)}
    outcome: Outcome = "passed"
    detail = ""
    if (child := children.get("failure", children.get("error"))) is not None:
        outcome, detail = "failed", _message(child)
    elif (child := children.get("skipped")) is not None:
        outcome = "xfailed" if "xfail" in child.get("type", "") else "skipped"
        detail = _message(child)
    elif _NOT_RUN & {element.get(key, "").lower() for key in ("status", "result")}:
        outcome = "skipped"
    elif element.get("status", "").lower() in ("fail", "failed"):
        outcome = "failed"
    return one_run(name, outcome, "junit", clean(detail))


def _message(child: ElementTree.Element) -> str:
    """Its first words. GoogleTest and Go put a place before them, and Go its progress too."""
    text = child.get("message", "")
    if text.strip().lower() in _BARE:
        text = child.text or ""
    lines = (_PLACE.sub("", line, count=1).strip() for line in text.splitlines())
    words = [line for line in lines if line and not line.startswith(("=== ", "--- "))]
    # A line that ends in a colon only announces the next.
    first = " ".join(words[: 2 if words and words[0].endswith(":") else 1])
    kind = child.get("type", "").rpartition(".")[2]
    named = kind.endswith(("Error", "Exception")) and kind not in first
    return f"{kind}: {first}" if named else first
