"""A column of numbers, written with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

from bireme_jobs.errors import InputError
from bireme_jobs.wording import quote

_EITHER = re.compile(r"[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, '’\u00a0\u202f])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '’\u00a0\u202f])\d{3}(\1\d{3})*(,\d*)?"),
}
_OTHER = {".": ",", ",": "."}


def decimal_marks(cells: Iterable[str]) -> frozenset[str]:
    """The decimal marks of those cells that can be read in only one way."""
    marks = set()
    for cell in cells:
        if not _either(cell):
            possible = [mark for mark in ".," if _read(cell, mark) is not None]
            if len(possible) == 1:
                marks.add(possible[0])
    return frozenset(marks)


def number(cell: str, marks: frozenset[str], where: str) -> float:
    """`marks` are the `decimal_marks` of its column."""
    point, comma = _read(cell, "."), _read(cell, ",")
    # A point is the decimal mark, unless the column has decimal commas.
    if point is not None and comma is not None and _either(cell) and "," in {*marks, *cell}:
        if len(marks) != 1:
            raise InputError(
                f"{where}: the value {quote(cell)} may mean {point:.10g} or {comma:.10g}.",
                "Write the values with a decimal point, and with no mark between thousands.",
            )
        return point if "." in marks else comma
    if (value := comma if point is None else point) is None:
        raise InputError(
            f"{where}: the value {quote(cell)} is not a number.",
            "Write it as 0.25, 1e-3, nan or inf, with no unit.",
        )
    return value


def _either(cell: str) -> bool:
    """As in 1,234 and 1.234, the mark may be the decimal one or stand between thousands."""
    return bool(_EITHER.fullmatch(cell))


def _read(cell: str, mark: str) -> float | None:
    cell = cell.replace("\u2212", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^\d+\-{mark}]", "", cell)
    if _OTHER[mark] in cell:
        return None
    try:
        return float(cell.replace(mark, "."))
    except ValueError:
        return None
