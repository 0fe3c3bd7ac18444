"""A table with a header, whatever separates its cells."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from bireme_bisect.bisection.known.records import GH_COMMAND, record, require, to_rows
from bireme_bisect.bisection.known.rows import Reading, limit_rows
from bireme_bisect.bisection.known.words import find_columns
from bireme_jobs.errors import InputError

_SPACE = " "
_SEPARATORS = ("\t", ",", ";", "|", _SPACE)
# Room for a title and remarks above the header.
_HEADER_WITHIN = 50
_LONGEST_HEADER = 100_000
_EXCEL = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE)
# Also the rule under the header of a Markdown or SQL table.
_BLANK = re.compile(r"""[\s,;|:+="\ufeff-]*""")
# Not the number of a build or a pull request, as in "#12".
_COMMENT = re.compile(r"\s*#(?!\d+\b)")
_GH_TABLE = re.compile(r"(completed|in_progress|queued)\t")


def read_table(text: str, name: str, metric: str | None) -> Reading:
    limit_rows(text.count("\n") - 1, name)
    lines = text.split("\n")
    start, separator = _find_header(lines, name, metric)
    rows = _rows(lines, start, separator, name)
    where, header = next(rows)
    columns = find_columns(header, metric)
    require(columns, header, where, metric)
    records = []
    # An unquoted decimal comma would otherwise cut a value short.
    exact = separator == "," and columns.value is not None
    for where, cells in rows:
        if exact and any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{where}: this row has {len(cells)} cells, and the header has {len(header)}.",
                "Put quotes around a cell that has a comma in it.",
            )
        records.append(record(where, cells, columns))
    # Files that were joined have the header more than once.
    again = record(where, header, columns)[1:]
    return to_rows([row for row in records if row[1:] != again], name)


def _find_header(lines: Sequence[str], name: str, metric: str | None) -> tuple[int, str]:
    """Its index and separator. Where there is none, those of the line that is most like one."""
    filled = ((index, line) for index, line in enumerate(lines) if not _BLANK.fullmatch(line))
    separators: Sequence[str] = _SEPARATORS
    ranks: dict[tuple[int, str], tuple[bool, bool, bool, int]] = {}
    for index, line in itertools.islice(filled, _HEADER_WITHIN):
        if declared := _EXCEL.fullmatch(line[:1000]):
            separators = (declared[1], *_SEPARATORS)
            continue
        if not ranks and _GH_TABLE.match(line):
            raise InputError(
                f"{name}: this table of `gh run list` names no commits.", f"Use `{GH_COMMAND}`."
            )
        for separator in separators:
            cells = _header_cells(line[:_LONGEST_HEADER], separator)
            columns = find_columns(cells, metric)
            # Spaces split a title or a remark too, so they are the last resort.
            plain = separator != _SPACE and len(cells) > 1
            ranks[index, separator] = (columns.complete, columns.commit is not None, plain, -index)
    if not ranks:
        raise InputError(f"{name}: it has no rows.", "Check the command that wrote it.")
    complete = [key for key, rank in ranks.items() if rank[0]]
    if complete and all(separator == _SPACE for _, separator in complete):
        return min(complete, key=lambda key: len(lines[key[0]].split()))
    return max(ranks, key=ranks.__getitem__)


def _header_cells(line: str, separator: str) -> list[str]:
    try:
        return next(_split([line.removeprefix("#")], separator))
    except csv.Error:
        return []


def _split(lines: Iterator[str] | Sequence[str], separator: str) -> Iterator[list[str]]:
    if separator == _SPACE:
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(
    lines: Sequence[str], start: int, separator: str, name: str
) -> Iterator[tuple[str, list[str]]]:
    """The header and each row after it, with where it begins."""
    yield f"{name}:{start + 1}", _header_cells(lines[start][:_LONGEST_HEADER], separator)
    index = start + 1
    while index < len(lines):
        line, where = lines[index], f"{name}:{index + 1}"
        if _BLANK.fullmatch(line) or _COMMENT.match(line):
            index += 1
        elif '"' not in line:
            index += 1
            yield where, line.split(None if separator == _SPACE else separator)
        else:
            cells, index = _quoted_row(lines, index, separator, where)
            yield where, cells


def _quoted_row(
    lines: Sequence[str], start: int, separator: str, where: str
) -> tuple[list[str], int]:
    """Its cells, and the index of the line after it."""
    end = start

    def following() -> Iterator[str]:
        nonlocal end
        while end < len(lines):
            end += 1
            yield lines[end - 1]

    try:
        cells = next(_split(following(), separator))
        if end > start + 1:
            # A stray quote must not swallow the rows after it.
            next(csv.reader(lines[start:end], delimiter=separator, strict=True))
    except csv.Error:
        raise InputError(
            f"{where}: a quote in this row is not closed, or its cell is too long.",
            'Close it, and write a quote within quotes as "".',
        ) from None
    return cells, end
