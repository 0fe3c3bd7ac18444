"""The output of `git bisect log`."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bireme_bisect.bisection.known.revisions import is_hash, is_name
from bireme_bisect.bisection.known.rows import Reading, Row, limit_rows
from bireme_bisect.bisection.known.words import VERDICTS, folded
from bireme_bisect.bisection.known_results import KnownVerdict
from bireme_jobs.errors import InputError
from bireme_jobs.wording import listing, quote

_COMMAND = re.compile(r"^[ \t]*git[ \t-]+bisect[ \t]+(\S+)(.*)", re.MULTILINE)
_MARK = re.compile(r"#\s*(\S+): \[([0-9a-fA-F]{40,64})\]")
_TERM = re.compile(r"--term-(old|good|new|bad)(?:=(.*))?")
_LONGEST_QUOTED = 20_000


@dataclass(frozen=True)
class _Terms:
    old: str = "good"
    new: str = "bad"

    def verdicts(self, fix: bool) -> dict[str, KnownVerdict]:
        old: KnownVerdict = "fail" if fix else "pass"
        new: KnownVerdict = "pass" if fix else "fail"
        said = VERDICTS.get(folded(self.old)), VERDICTS.get(folded(self.new))
        # Terms such as broken and fixed say which side fails, whatever is sought now.
        if self != _Terms() and said == (new, old):
            old, new = new, old
        sides = {"good": old, "old": old, "bad": new, "new": new, self.old: old, self.new: new}
        return {**sides, "skip": "skip"}


def is_bisect_log(text: str) -> bool:
    return bool(_COMMAND.search(text))


def read_bisect_log(text: str, name: str, *, fix: bool) -> Reading:
    limit_rows(text.count("\n") // 2, name)
    verdicts = _Terms().verdicts(fix)
    rows: list[Row] = []
    notes: list[str] = []
    # The marks in the comments since the last command.
    commented: list[tuple[str, str]] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        where = f"{name}:{number}"
        if not (command := _COMMAND.match(line)):
            if mark := _MARK.match(line):
                commented.append((mark[1], mark[2]))
            elif line and not line.startswith("#"):
                raise InputError(
                    f"{where}: {quote(line)} is no line of `git bisect log`.",
                    "Remove it, or put # before it.",
                )
            continue
        word, arguments = command[1], _words(command[2], where)
        if word == "start":
            terms, given = _start(arguments)
            verdicts = terms.verdicts(fix)
            hashes = [commit for term, commit in commented if term in (terms.old, terms.new)]
            for index, end in enumerate(_ends(given, hashes)):
                if is_name(end) and end != "HEAD":
                    rows.append(Row(where, end, verdicts["old" if index else "new"]))
                elif len(notes) < 2:
                    notes.append(f"{where}: left out {quote(end)}, which may have moved since.")
        elif word in verdicts and arguments:
            rows += (Row(where, revision, verdicts[word]) for revision in arguments)
            limit_rows(len(rows), name)
        elif word in verdicts:
            raise InputError(f"{where}: this line names no commit.", "Add its hash.")
        elif word not in ("terms", "log", "reset"):
            raise InputError(
                f"{where}: {quote(word)} is not a term of this bisect.",
                f"Its terms are {listing(map(quote, verdicts))}.",
            )
        commented = []
    if not rows and not notes:
        notes.append(f"{name} marks no commit.")
    return Reading(tuple(rows), tuple(notes), marks=True)


def _words(text: str, where: str) -> list[str]:
    if not re.search(r"""['"\\]""", text):
        return text.partition(" #")[0].split()
    # The time that shlex takes grows with the square of a word's length.
    if len(text) > _LONGEST_QUOTED:
        raise InputError(f"{where}: this line is too long.", "Remove the paths from it.")
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError(f"{where}: a quote in this line is not closed.", "Close it.") from None


def _start(arguments: Sequence[str]) -> tuple[_Terms, list[str]]:
    """The terms, and what may be ends: the new one first."""
    terms, given, words = _Terms(), [], iter(arguments)
    for word in words:
        if word == "--":
            break
        if option := _TERM.fullmatch(word):
            term = option[2] or next(words, "")
            old = option[1] in ("old", "good")
            terms = replace(terms, old=term) if old else replace(terms, new=term)
        elif not word.startswith("--"):
            given.append(word)
    return terms, given


def _ends(given: Sequence[str], hashes: Sequence[str]) -> Sequence[str]:
    """Git logs the ends as they were typed, and what they then meant in the comments above.

    Words beyond those are paths.
    """
    if not hashes:
        return given
    return [
        word if is_hash(word) and not commit.lower().startswith(word.lower()) else commit
        for word, commit in zip(given, hashes, strict=False)
    ]
