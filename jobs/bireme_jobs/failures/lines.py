"""From a log's UTF-8 to clean lines: uncoloured, untangled and without prefixes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# Every pattern that is run on a line relies on this bound.
LONGEST = 2000
TRACEBACK = "Traceback (most recent call last)"
_QUOTED_TRACEBACK = TRACEBACK + ":\\n"
# An excerpt of very short lines is cut down to this many at each end.
_MOST_LINES = 10_000


class Line(NamedTuple):
    # Counted over the lines that were kept, so good for order only.
    number: int
    text: str
    # The replica that a merged stream's prefix names, such as "trainer.0"; else empty.
    source: str = ""
    # From a glog header: the severity's letter, and "file.cc:12".
    level: str = ""
    place: str = ""
    # It had "[rank0]:" before it, which PyTorch gives no traceback but an uncaught one.
    ranked: bool = False


_ESCAPE = re.compile(
    r"(?:\x1b|\^\[|#033)\[[0-?]{0,40}[@-~]|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\x1b\(B"
    r"|[\x00\x07\x08\x1a\ufeff\u200b]+"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = (
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}|[A-Z][a-z]{{2}} \w{{3}} [ \d]\d {_CLOCK} \d{{4}}"
)
_PREFIX = re.compile(
    r"\[(?:rank ?|default)(?P<rank>\d{1,6})\]: ?"  # torch, torchrun --tee
    r"|(?P<role>[A-Za-z][\w-]{0,60}?)[._-](?P<index>\d{1,6}) {1,40}\|(?: |$)"  # ours, compose
    r"|\[\d{1,6},(?P<mpi>\d{1,6})\]<std(?:out|err)>:"
    r"|\((?P<actor>[\w.]{0,60}) ?pid=(?P<pid>\d{1,8})(?:, ip=[\d.]{7,15})?\) ?"  # Ray
    r"|\[pod/(?P<pod>[\w.-]{1,80}?)(?:-(?P<ordinal>\d{1,6}))?/[\w.-]{1,60}\] ?"
    rf"|(?:\[(?:{_TIME})\]|{_TIME})(?: std(?:out|err) [FP])?(?:[ \t]|$|(?=\[\d+,))"
)
# Prefixes that could also be a line's own text, and so count only if most lines have them:
# srun's labels, pdsh's hosts, line numbers, a tag or uptime, and the quoting of a mail.
_MARGINS = (
    re.compile(r" {0,5}(\d{1,5}):(?: |$)"),
    re.compile(r"(?!step|epoch|iter|batch)([a-z\d][\w.-]{0,60}\d):(?: |$)"),
    re.compile(r" {0,8}\d{1,9}\t()"),
    re.compile(r"\[(?![A-Z]{4,8}\]|rank|default)[\w .-]{1,40}\]:?(?: |$)()"),
    re.compile(r"[>#](?: |$)()"),
)
_HEADERS = tuple(
    re.compile(rf"{before}(?P<place>[^\s:\]\[]{{1,200}}:\d{{1,6}})\] ?{after}")
    for before, after in (
        (r" {0,8}\[?([IWEF])\d{3,8} \d\d:\d\d:\d[\d.]{1,22} {1,8}(?:\d{1,20} {1,8})?", ""),  # glog
        (r" {0,8}(?:\d{4}-[\d: .-]{10,30}: |\[)([IWEF]) ", ""),  # TensorFlow, older PyTorch
        (r" {0,8}\[([IWEC])[A-Z]{3,7}\] \w{1,20}\([^)]{1,60}\):[\d:.-]{10,30} \[", r"(?:\S+\] )?"),
    )
)
# What one thread may begin in the middle of another's line, or after a progress bar.
_INTRUDER = re.compile(
    r"\[?[EF]\d{3,4}(?:\d{4})? \d\d:\d\d:\d\d\.\d{6}|\[[EF] [\w.]{1,60}:\d"
    r"|\d{4}-\d\d-\d\d [\d:.]{15}: [EF] |Fatal Python error: |terminate called "
    r"|\*\*\* (?:Check failure|Aborted at|SIG)|\[rank\d{1,6}\]:"
)
# Some notebooks lose the line ends around a traceback's header when it is copied.
_GLUED_HEADER = re.compile(rf"-{{20}}(\w{{1,80}} {{1,80}}{re.escape(TRACEBACK)})")
_INTRUDER_HINTS = ("] ", "Fatal Python", "terminate called", "*** ", "[rank")


def split(excerpts: Iterable[bytes]) -> list[Line]:
    lines: list[Line] = []
    for excerpt in excerpts:
        rows = _rows(excerpt.decode("utf-8", "replace"))
        if len(rows) > 2 * _MOST_LINES:
            del rows[_MOST_LINES:-_MOST_LINES]
        for label, row in _without_margin(rows):
            source, text, ranked = _unprefix(row)
            source = label or source
            for piece in _pieces(text):
                if piece.startswith("[rank"):
                    rank, piece, ranked = _unprefix(piece)
                    source = source or rank
                if piece := piece.rstrip():
                    lines.append(_line(len(lines), piece, source, ranked))
    return lines


def basename(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _rows(text: str) -> list[str]:
    if '{"log":"' in text:
        text = re.sub(r'(?m)^\{"log":("(?:[^"\\\n]|\\.)*").*', _docker_line, text)
    text = _ESCAPE.sub("", text).replace("\xa0", " ").replace("\u202f", " ")
    rows = [row for row in text.replace("\r", "\n").split("\n") if row.strip()]
    indent = min((len(row) - len(row.lstrip()) for row in rows), default=0)
    return [row[indent:] for row in rows]


def _docker_line(match: re.Match[str]) -> str:
    try:
        return str(json.loads(match[1]))
    except ValueError:
        return match[0]


def _without_margin(rows: Sequence[str]) -> Iterator[tuple[str, str]]:
    margin = next((margin for margin in _MARGINS if _is_margin(margin, rows[-40:])), None)
    quoting = False
    for index, row in enumerate(rows):
        if margin and (match := margin.match(row)):
            yield f"rank.{match[1]}" if match[1].isdigit() else match[1], row[match.end() :]
            continue
        # A quotation amid prose. pytest's marker stands alone, before indented code.
        alone = not quoting and not any(r.startswith(">") for r in rows[index + 1 : index + 2])
        quoting = row.startswith(">") and not (alone and row.startswith(">  "))
        yield "", row[1:].removeprefix(" ") if quoting else row


def _is_margin(pattern: re.Pattern[str], rows: Sequence[str]) -> bool:
    labels = [match[1] for match in map(pattern.match, rows) if match]
    # Labels that never repeat count steps, not replicas.
    return len(labels) > len(rows) * 0.7 and len(set(labels)) <= (len(labels) + 1) / 2


def _unprefix(text: str) -> tuple[str, str, bool]:
    source, ranked = "", False
    for _ in range(5):
        match = _PREFIX.match(text)
        if match is None:
            break
        ranked = ranked or text.startswith("[rank")
        text = text[match.end() :]
        if match.lastgroup and not source:
            name = match["role"] or match["actor"] or match["pod"] or "rank"
            digits = match[match.lastgroup]
            source = f"{name}.{digits}" if digits.isdigit() else name
    return source, text, ranked


def _pieces(text: str) -> Iterator[str]:
    if _QUOTED_TRACEBACK in text:
        # A traceback inside a string, as in JSON logs and the errors of PyTorch's RPC.
        text = re.sub(r"\\([n'\"\\])", lambda escape: "\n" if escape[1] == "n" else escape[1], text)
        yield from (row[:LONGEST] for row in text.split("\n"))
        return
    if TRACEBACK in text and (glued := _GLUED_HEADER.search(text, 0, LONGEST)):
        yield from (glued[1], text[glued.end() :][:LONGEST])
        return
    start = 0
    if any(map(text.__contains__, _INTRUDER_HINTS)):
        for match in _INTRUDER.finditer(text):
            before = text[start : match.start()]
            # A dump's lines may each have a header of their own.
            if before.strip() and not _HEADERS[0].fullmatch(before):
                yield from _bounded(before)
                start = match.start()
    yield from _bounded(text[start:])


def _bounded(text: str) -> Iterator[str]:
    yield text[:LONGEST]
    if len(text) > LONGEST and TRACEBACK in text[LONGEST - len(TRACEBACK) + 1 :]:
        yield TRACEBACK + ":"


def _line(number: int, text: str, source: str, ranked: bool) -> Line:
    if "]" in text:
        for pattern in _HEADERS:
            if header := pattern.match(text):
                # MindSpore's CRITICAL is raised as an exception, which may be caught.
                level = header[1].replace("C", "E")
                place = basename(header["place"])
                return Line(number, text[header.end() :], source, level, place, ranked)
    return Line(number, text, source, ranked=ranked)
