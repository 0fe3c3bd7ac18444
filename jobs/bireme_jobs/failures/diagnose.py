"""The root cause in logs whose processes we did not see end."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.failures.advice import advise
from bireme_jobs.failures.blame import part_of
from bireme_jobs.failures.finding import Finding, Weight
from bireme_jobs.failures.model import Diagnosis, Failure, Part
from bireme_jobs.failures.opening import utf8_excerpts
from bireme_jobs.failures.reader import Log, to_failure
from bireme_jobs.failures.verdict import Status
from bireme_jobs.wording import quote

_PACKED = r"(?:\.(?:gz|bz2|xz))?$"
_LOG_NAME = re.compile(
    r"(?i)log(?![a-z])|\.(?:out|err|txt|INFO|WARNING|ERROR|FATAL)\b|^std(?:out|err)|\.[oe]\d+$"
)
_NOT_LOG = re.compile(
    r"(?i)^envlog\.|\.(?:py|pyc|jsonl?|ya?ml|sh|md|so|pt|pth|npy|pkl|html|toml|lock)$"
)
# The path of a replica's log under each launcher.
_LAYOUTS = tuple(
    re.compile(pattern + _PACKED)
    for pattern in (
        r"attempt_\d+/(?P<index>\d+)/std(?:out|err)\.log",  # torchrun
        r"/(?P<role>worker|server|heter|scheduler|coordinator)log\.(?P<index>\d+)",  # Paddle
        r"/(?P<role>[A-Za-z][\w-]*)\.(?P<index>\d{1,6})\.log",  # ours
        r"/(?P<role>worker|server|trainer|pserver|ps|rank)[_-]?(?P<index>\d{1,6})\.\w+",  # msrun
    )
)
_MOST_SOURCES = 256
_ATTEMPT = re.compile(r"(?:/logs/|/attempt_)(\d+)/")


@dataclass(frozen=True)
class _Witness:
    name: str
    failure: Failure | None
    last_step: str | None = None
    # The lowest is the cause.
    order: tuple[float, ...] = ()


def diagnose(paths: Sequence[str | Path], *, encoding: str | None = None) -> Diagnosis:
    """Read files, folders of logs, and "-" for standard input, and name one root cause.

    `encoding` is that of all the logs, for when it is not recognised.
    """
    if isinstance(paths, str | Path):
        paths = [paths]
    if not paths:
        raise InputError("No log was given.", "Name a file, a folder, or - for standard input.")
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        hint = "Use one of Python's names, such as utf-8, gbk, big5, shift_jis or latin-1."
        raise InputError(f"Unknown encoding {quote(str(encoding))}.", hint) from None
    files = dict.fromkeys(file for path in paths for file in _files(os.fspath(path)))
    witnesses = [witness for file in files for witness in _witnesses(file, encoding)]
    failed = [(w, w.failure) for w in witnesses if w.failure]
    parts: dict[str, Part] = {witness.name: "ok" for witness in witnesses}
    if not failed:
        return Diagnosis(None, parts)
    first, cause = min(failed, key=lambda pair: pair[0].order)
    for witness, failure in failed:
        stopped = failure.secondary and failure.kind == "signal"
        parts[witness.name] = "stopped" if stopped else part_of(failure, cause)
    parts[first.name] = "cause"
    # torchrun keeps a replica's standard output in another file than its errors.
    steps = (w.last_step for w in (first, *witnesses) if w.name == first.name)
    return Diagnosis(cause, parts, next(filter(None, steps), None), advise(cause, None))


def _files(path: str) -> list[str]:
    if path == "-" or not os.path.isdir(path):
        return [path]
    found = sorted(_walk(path), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(9), file))
    files = [file for file in found if _LOG_NAME.search(os.path.basename(file))] or found
    if not files:
        raise InputError(f"{path}: this folder holds no logs.", "Name the log files themselves.")
    # Earlier attempts were restarted, so the last is how the job ended.
    attempts = {file: _ATTEMPT.search(os.path.abspath(file)) for file in files}
    last: dict[str, int] = {}
    for match in filter(None, attempts.values()):
        run = match.string[: match.start()]
        last[run] = max(last.get(run, 0), int(match[1]))
    return [
        file
        for file, match in attempts.items()
        if match is None or int(match[1]) == last[match.string[: match.start()]]
    ]


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "site-packages"))]
        for name in names:
            path = os.path.join(parent, name)
            if os.path.isfile(path) and not name.startswith(".") and not _NOT_LOG.search(name):
                yield path


def _witnesses(file: str, encoding: str | None) -> Iterator[_Witness]:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            log = Log(utf8_excerpts(stream, encoding))
        written = 0.0 if file == "-" else os.stat(file).st_mtime
    except OSError as error:
        reason = error.strerror or str(error)
        hint = "Name a log file, a folder of logs, or - for standard input."
        raise InputError(f"{file}: cannot be read: {reason}.", hint) from error
    except UnicodeError as error:
        hint = "Name another encoding, such as utf-16-le, or leave it out."
        raise InputError(f"{file}: cannot be read as {encoding}: {error}.", hint) from error
    own = _replica(file)
    whole = log.cause(Status())
    causes = {} if own else _by_source(log)
    if whole or not causes:
        causes[own or (whole.source if whole else "")] = whole
    for source, finding in causes.items():
        name = source or file
        if finding is None:
            yield _Witness(name, None, log.last_step() if own else None)
            continue
        role, _, index = source.rpartition(".")
        failure = replace(to_failure(finding, Status()), log=file)
        if index.isdigit():
            failure = replace(failure, role=role, index=int(index))
        order = (
            finding.echo,
            finding.echo and finding.kind == "signal",
            # A launcher's log repeats its children's errors.
            finding.weight is Weight.RELAYED,
            finding.weight is Weight.NAMED and finding.kind != "address_in_use",
            not source,
            finding is not whole,
            written,
        )
        yield _Witness(name, failure, log.last_step(finding), order)


def _by_source(log: Log) -> dict[str, Finding | None]:
    """The failure of each replica in a merged stream; of very many, the likeliest causes'."""
    causes: dict[str, Finding | None] = {line.source: None for line in log.lines if line.source}
    erring = (f.source for f in sorted(log.findings, key=lambda f: f.echo) if f.source in causes)
    sources = list(dict.fromkeys(erring))
    for source in sources[_MOST_SOURCES:]:
        del causes[source]
    return causes | {source: log.cause(Status(), source) for source in sources[:_MOST_SOURCES]}


def _replica(file: str) -> str:
    """ "trainer.0" if the file's path says whose log it is."""
    for layout in _LAYOUTS:
        if match := layout.search(os.path.abspath(file)):
            return f"{match.groupdict().get('role', 'rank')}.{int(match['index'])}"
    return ""
