"""From the cells of a table, or the fields of JSON objects, to rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bireme_bisect.bisection.known.numbers import decimal_marks, number
from bireme_bisect.bisection.known.rows import Reading, Row
from bireme_bisect.bisection.known.words import NO_VERDICT, VERDICTS, Columns, folded
from bireme_jobs.errors import InputError
from bireme_jobs.wording import counted, listing, quote, shorten

GH_COMMAND = "gh run list --workflow NAME --limit 1000 --json headSha,conclusion,workflowName"
_EMPTY = frozenset(("", "-", "–", "—", "na", "n/a", "#n/a", "null", "none"))
_MOST_LISTED = 8


class Record(NamedTuple):
    where: str
    commit: str
    result: str
    value: str
    # None unless it is a run of GitHub Actions.
    workflow: str | None


def record(where: str, cells: Sequence[str], columns: Columns) -> Record:
    def cell(column: int | None) -> str:
        text = cells[column].strip() if column is not None and column < len(cells) else ""
        return "" if text.lower() in _EMPTY else text

    workflow = cell(columns.workflow) if columns.github else None
    return Record(where, cell(columns.commit), cell(columns.result), cell(columns.value), workflow)


def require(columns: Columns, header: Sequence[str], where: str, metric: str | None) -> None:
    if columns.repeated:
        raise InputError(
            f"{where}: two columns are named {quote(columns.repeated)}.", "Rename or remove one."
        )
    if columns.complete:
        return
    if columns.github:
        lacking = "headSha" if columns.commit is None else "conclusion"
        raise InputError(f'{where}: these runs have no "{lacking}".', f"Use `{GH_COMMAND}`.")
    wanted = ["commit"] if columns.commit is None else ["result", "value", *filter(None, [metric])]
    found = _some(quote(name) for name in header if name.strip())
    raise InputError(
        f"{where}: there is no column {listing(map(quote, dict.fromkeys(wanted)), 'or')}"
        + (f", only {found}." if found else "."),
        'Name the columns "commit", and "result" (pass, fail or skip) or "value".',
    )


def to_rows(records: Sequence[Record], name: str) -> Reading:
    if not records:
        raise InputError(f"{name}: it has no rows.", "Check the command that wrote it.")
    marks = decimal_marks(record.value for record in records if record.value)
    words = {spelled: folded(spelled) for spelled in {record.result for record in records}}
    rows: list[Row] = []
    undecided: Counter[str] = Counter()
    for where, commit, spelled, value, workflow in records:
        word = words[spelled]
        result = VERDICTS.get(word)
        if not commit:
            raise InputError(f"{where}: this row has no commit.", "Fill it in, or remove the row.")
        if word in NO_VERDICT or (workflow is not None and result in (None, "skip")):
            undecided[shorten(spelled.lower(), 30) or "unfinished"] += 1
        elif spelled and result is None:
            raise InputError(
                f"{where}: {quote(spelled)} is not a result.", "Write pass, fail or skip."
            )
        elif result is None and not value:
            raise InputError(
                f"{where}: this row has neither a result nor a value.",
                "Fill one in, or remove the row.",
            )
        else:
            rows.append(Row(where, commit, result, number(value, marks, where) if value else None))
    notes = []
    if undecided:
        kinds = _some(f"{count} {word}" for word, count in undecided.most_common())
        total = counted(sum(undecided.values()), "row")
        notes.append(f"{name}: left out {total} with no verdict ({kinds}).")
    if len(workflows := {record.workflow for record in records if record.workflow}) > 1:
        notes.append(
            f"{name} mixes the workflows {_some(map(quote, sorted(workflows)))}. "
            "If only one shows the failure, pick it with `gh run list --workflow NAME`."
        )
    return Reading(tuple(rows), tuple(notes))


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    if len(listed) > _MOST_LISTED + 1:
        listed[_MOST_LISTED:] = [f"{len(listed) - _MOST_LISTED} more"]
    return listing(listed) if listed else ""
