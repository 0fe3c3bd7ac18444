"""JSON objects, one after another or in arrays, as `gh run list --json` prints them."""

import json
import re
from collections.abc import Iterator

from bireme_bisect.bisection.known.records import record, require, to_rows
from bireme_bisect.bisection.known.rows import Reading, limit_rows
from bireme_bisect.bisection.known.words import Columns, find_columns
from bireme_jobs.errors import InputError

_START = re.compile(r"\{|\[\s*([\]\[{]|\Z)")
_BETWEEN = re.compile(r"[\s,\ufeff]+|(#|//).*")
# Numbers stay as they are written, since a short hash may look like one.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_EXAMPLE = 'Each row is an object, such as {"commit": "1a2b3c4", "result": "pass"}.'


def is_json(text: str) -> bool:
    return bool(_START.match(text, _skip(text, 0)))


def read_json(text: str, name: str, metric: str | None) -> Reading:
    limit_rows(text.count("{"), name)
    layouts: dict[tuple[str, ...], Columns] = {}
    records = []
    for where, row in _items(text, name):
        if not isinstance(row, dict):
            raise InputError(f"{where}: this is not a JSON object.", _EXAMPLE)
        if (keys := tuple(row)) not in layouts:
            layouts[keys] = find_columns(keys, metric)
            require(layouts[keys], keys, where, metric)
        records.append(record(where, [_cell(value) for value in row.values()], layouts[keys]))
    return to_rows(records, name)


def _cell(value: object) -> str:
    if isinstance(value, dict | list):
        return "{...}" if isinstance(value, dict) else "[...]"
    return value if isinstance(value, str) else json.dumps(value)


def _items(text: str, name: str) -> Iterator[tuple[str, object]]:
    """An array is taken apart here, so that each of its items has a line."""
    position = counted_to = count = 0
    line, in_array = 1, False
    while (position := _skip(text, position)) < len(text):
        if text[position] == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        line += text.count("\n", counted_to, position)
        counted_to, count = position, count + 1
        where = f"{name}:{line}" + (f" (item {count})" if in_array else "")
        try:
            item, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            reason = error.msg.removesuffix(" at").removesuffix(" starting")
            raise InputError(f"{where}: this is not valid JSON: {reason}.", _EXAMPLE) from None
        except RecursionError:
            raise InputError(f"{where}: this JSON is nested too deeply.", _EXAMPLE) from None
        yield where, item
    if in_array:
        raise InputError(
            f"{name}:{line}: the JSON array is not closed.", "The file may have been cut short."
        )


def _skip(text: str, position: int) -> int:
    while between := _BETWEEN.match(text, position):
        position = between.end()
    return position
