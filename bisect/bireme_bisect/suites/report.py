"""What one run's test runners said. The fields are stored keys."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

# "xpassed": it passed, and the runner held that against it. "started": it never ended.
# "collected": its turn never came.
Outcome = Literal[
    "failed", "xpassed", "started", "passed", "xfailed", "skipped", "collected", "deselected"
]
# "printed": only the log's summary, which need not name every test.
Source = Literal["pytest", "unittest", "junit", "printed"]
Stop = Literal["failfast", "collection", "other"]

# Of a test's outcomes in several sessions or replicas, the first in that order stands for all.
_ORDER = get_args(Outcome)
_MOST_ERRORS = 3
_CASE = re.compile(r"(.*?)((?:\[| \[| \().*)?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Error:
    message: str
    # The assertion that failed, or the condition under which it was raised.
    code: str = ""


@dataclass(frozen=True, slots=True)
class Case:
    """A test, one of its parametrised cases or subtests, or a `group`."""

    id: str
    outcome: Outcome
    source: Source
    errors: tuple[Error, ...] = ()
    # The reason for a skip or an expected failure.
    reason: str = ""
    # It may have run in several sessions or replicas.
    passes: int = 0
    skips: int = 0
    # A file, class or folder that failed or was skipped as a whole, in place of its tests.
    group: bool = False
    # In the checkout.
    file: str = ""
    # Digests: of its parameters, of its code, of its code without the names that a move
    # changes, and of all the tests in its file.
    values: str = ""
    body: str = ""
    shape: str = ""
    module: str = ""
    # Whether `--match` is found in its id or its errors.
    matched: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "xpassed")

    @property
    def described(self) -> bool:
        """Whether it failed, and its own error is known."""
        return bool(self.errors) and self.source != "printed"

    @property
    def ran(self) -> bool:
        return self.failed or self.outcome in ("passed", "started")

    @property
    def path(self) -> list[str]:
        """Its file or package, class and function."""
        stem = split_id(self.id)[0]
        return stem.split("::") if "::" in stem or stem.endswith(".py") else stem.split(".")

    def within(self, group: str) -> bool:
        return self.id.startswith((f"{group}::", f"{group}.", f"{group}/"))

    def __or__(self, other: "Case") -> "Case":
        first, second = sorted((self, other), key=lambda case: _ORDER.index(case.outcome))
        return replace(
            first,
            errors=tuple(dict.fromkeys(self.errors + other.errors))[:_MOST_ERRORS],
            passes=self.passes + other.passes,
            skips=self.skips + other.skips,
            file=first.file or second.file,
            values=first.values or second.values,
        )


@dataclass(frozen=True)
class Report:
    cases: Mapping[str, Case] = field(default_factory=dict)
    # Empty where no test runner was seen.
    sources: tuple[Source, ...] = ()
    # Why a session ended before its last test.
    stopped: Stop | None = None
    # The totals of a printed summary.
    ran: int = 0
    unrun: int = 0
    # Of a printed summary: for each file, how many of its tests were skipped or expected to fail.
    unrun_by_file: Mapping[str, int] = field(default_factory=dict)
    # A report that was asked for and could not be read, and why.
    problem: str | None = None

    def having(self, *outcomes: Outcome) -> Iterator[Case]:
        return (case for case in self.cases.values() if case.outcome in outcomes)

    def __or__(self, other: "Report") -> "Report":
        cases = dict(self.cases)
        for case in other.cases.values():
            add(cases, case)
        return Report(
            cases,
            tuple(sorted({*self.sources, *other.sources})),
            self.stopped or other.stopped,
            self.ran + other.ran,
            self.unrun + other.unrun,
            {**self.unrun_by_file, **other.unrun_by_file},
            self.problem or other.problem,
        )


def one_run(name: str, outcome: Outcome, source: Source, detail: str = "", code: str = "") -> Case:
    """`detail` is the error of a test that failed, or else the reason for its outcome."""
    if outcome in ("failed", "xpassed"):
        error = Error(detail if outcome == "failed" else "it passed, but is marked to fail", code)
        return Case(name, outcome, source, (error,))
    passes, skips = int(outcome == "passed"), int(outcome in ("skipped", "xfailed"))
    return Case(name, outcome, source, (), detail, passes, skips)


def add(cases: dict[str, Case], case: Case) -> None:
    cases[case.id] = cases[case.id] | case if case.id in cases else case


def split_id(name: str) -> tuple[str, str]:
    """The function's id, and the part that names a parametrised case or a subtest."""
    file, separator, rest = name.partition("::")
    match = _CASE.fullmatch(rest if separator else name)
    assert match
    return (file + separator if separator else "") + match[1], match[2] or ""
