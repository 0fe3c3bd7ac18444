"""Whether one test failed for the same reason in two runs."""

import ast
import functools
import re
from collections.abc import Iterable

from bireme_bisect.suites.report import Error
from bireme_bisect.suites.source import parse
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import normalise, sign, similar

_QUALIFIER = re.compile(r"\b[A-Za-z_]\w*\.(?=[A-Za-z_])")
_CLASS = re.compile(r"(?:\w+\.)*(\w+):")
_RAISED = re.compile(r"raise\s+([\w.]+)")


def steady_code(message: str, before: str, line: str) -> str:
    """What stays of the code that failed when its message is reworded or its imports move."""
    if (raised := _RAISED.match(line)) and before.startswith(("if ", "elif ")):
        return _QUALIFIER.sub("", f"{before.removeprefix('el')} raise {raised[1]}")
    if not message.startswith(("assert ", "AssertionError")) or line.startswith("raise"):
        return ""
    if line.endswith(("(", "[", "{")) and not line.endswith(", ("):
        return ""
    return _QUALIFIER.sub("", _without_message(line.removesuffix(", ("), message))


def _without_message(line: str, message: str) -> str:
    tree = parse(line)
    match tree.body if tree else ():
        case [ast.Assert(test)]:
            return f"assert {ast.unparse(test)}"
        case [ast.Expr(ast.Call() as call)]:
            # unittest puts the caller's words after its own.
            if " : " in message:
                (call.keywords or call.args)[-1:] = []
            return ast.unparse(call)
    return line


def is_telling(error: Error) -> bool:
    """Whether its message holds a value, without which it would fit any check."""
    return bool(re.search(r"""[\d'"]""", error.message))


def other_class(a: Error, b: Error) -> bool:
    """All that can be told from a summary, which cuts its errors short."""
    first, second = (_CLASS.match(re.sub("^assert ", "AssertionError:", e.message)) for e in (a, b))
    return bool(first and second and first[1] != second[1])


def as_failure(test: str, error: Error) -> Failure:
    message = f"{test} failed" + (f": {error.message}" if error.message else "")
    signature = sign("test_failed", test, error.code or normalise(error.message))
    return Failure("test_failed", message, signature, tests=(test,), code=error.code or None)


def drifted(founders: Iterable[Error], errors: Iterable[Error]) -> set[Error]:
    """The errors that a chain of small changes leads to."""
    family, others = list(founders), set(errors)
    for member in family:
        alike = {other for other in others if same_error(member, other)}
        family += alike
        others -= alike
    return set(family)


@functools.lru_cache(maxsize=2**14)
def same_error(a: Error, b: Error) -> bool:
    if a.code and a.code == b.code:
        return True
    if a.code and b.code and not a.code.startswith("if "):
        # Two checks, unless the very same values fail both: then a name in it has changed.
        return a.message == b.message and is_telling(a)
    return similar(*(as_failure("t", Error(error.message)) for error in (a, b)))
