"""Which test of one run is a given test of another, where its id has changed. Pure."""

from collections.abc import Callable, Iterator

from bireme_bisect.suites.errors import is_telling, same_error
from bireme_bisect.suites.report import Case, Report, split_id

_Key = Callable[[Case], object]


def counterpart(case: Case, here: Report, there: Report) -> Case | None:
    """`case` is one of `here`. Two tests that one run has side by side are never the same."""
    if same := there.cases.get(case.id):
        return _displaced(case, same, here, there) or same
    gone, new = _only_in(here, there, case), _only_in(there, here, case)
    for function in _functions(case):
        for variant in _variants(case):
            key = function(case), variant(case)
            found = [c for c in new if (function(c), variant(c)) == key]
            if len(found) == 1 and sum((function(c), variant(c)) == key for c in gone) == 1:
                return found[0]
    # Moved and rewritten: then it takes the same failure to show that it is the same test.
    alike = [
        other
        for other in new
        if (_name(other), _variant(other)) == (_name(case), _variant(case))
        and any(a.message and same_error(a, b) for a in case.errors for b in other.errors)
    ]
    if not alike and len(_failing_so(case, here, there)) == 1:
        alike = _failing_so(case, there, here)
    return alike[0] if len(alike) == 1 else None


def _failing_so(case: Case, report: Report, other: Report) -> list[Case]:
    """Under any name, but then in the very same words, and those must say something."""
    errors = {error for error in case.errors if case.described and is_telling(error)}
    failed = report.having("failed") if errors else ()
    return [c for c in failed if errors.intersection(c.errors) and c.id not in other.cases]


def _only_in(report: Report, other: Report, like: Case) -> list[Case]:
    """Just those with the name or the body of `like`, since a whole suite may have moved."""
    name = _name(like)
    return [
        case
        for case in report.cases.values()
        if (name in case.id or (like.body and case.body == like.body))
        and case.id not in other.cases
        and not case.group
    ]


def _displaced(case: Case, heir: Case, here: Report, there: Report) -> Case | None:
    """Another may have taken its id, as cases that are numbered do when one is put before them."""
    found = []
    if case.values and heir.values != case.values:
        stem = split_id(case.id)[0]
        found = [
            c
            for c in there.cases.values()
            if c.values == case.values and c.id.startswith(stem + "[")
        ]
    elif case.body and heir.body != case.body:
        found = [
            c
            for c in there.cases.values()
            if c.body == case.body and c.id not in here.cases and _variant(c) == _variant(case)
        ]
    return found[0] if len(found) == 1 else None


def members(group: Case, here: Report, there: Report) -> list[Case]:
    """What `there` has of a file or class that failed as a whole `here`."""
    found = [c for c in there.cases.values() if c.id == group.id or c.within(group.id)]
    if found:
        return found
    new = [case for case in there.cases.values() if case.id not in here.cases]
    if group.module:
        found = [case for case in new if case.module == group.module]
        return found if len({case.file for case in found}) == 1 else []
    places: dict[tuple[str, ...], list[Case]] = {}
    for case in new:
        if _name(group) in (path := case.path):
            places.setdefault(tuple(path[: path.index(_name(group))]), []).append(case)
    return next(iter(places.values())) if len(places) == 1 else []


def enclosing(case: Case, there: Report) -> Case | None:
    """The file or class, or the test of a subtest, that `there` lists in its place."""
    for other in there.cases.values():
        if other.group and (case.within(other.id) or "" != other.module == case.module):
            return other
        if case.id.startswith(other.id) and case.id.startswith((" [", " ("), len(other.id)):
            return other
    return None


def _name(case: Case) -> str:
    return case.path[-1]


def _class_and_name(case: Case) -> tuple[str, str]:
    return "".join(case.path[-2:-1]).rpartition(".")[2], _name(case)


def _variant(case: Case) -> str:
    return split_id(case.id)[1]


def _functions(case: Case) -> Iterator[_Key]:
    """Ways to know its function again, the surest first."""
    yield lambda c: c.path
    if case.body:
        yield lambda c: (c.body, _class_and_name(c))
        yield lambda c: (c.body, _name(c))
        yield lambda c: c.body
        yield lambda c: (c.shape, _name(c))
    else:
        yield _class_and_name
        yield _name


def _variants(case: Case) -> Iterator[_Key]:
    yield _variant
    if case.values:
        yield lambda c: c.values
