"""Finds the test reports of a run that has just ended."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from bireme_bisect.suites.junit import NotJUnit, read_junit
from bireme_bisect.suites.printed import read_printed
from bireme_bisect.suites.recorded import read_recorded
from bireme_bisect.suites.report import Report
from bireme_bisect.suites.source import with_digests
from bireme_jobs.backports import glob_with_hidden
from bireme_jobs.spec import JobSpec, workdirs
from bireme_launcher.node.environment import masks
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.result import RunResult
from bireme_launcher.store import layout
from bireme_launcher.store.files import tail

_LONGEST = 1000
_TAIL = 2**20
# A file's time is taken from a coarser clock than a replica's, which is noted once it runs.
_SLACK = 0.05

Clean = Callable[[str], str]


def gather(
    result: RunResult,
    job: JobSpec,
    checkout: Checkout | None,
    secrets: dict[str, str],
    globs: Sequence[str],
    written: Collection[str],
) -> Report:
    """`written` are the files that the replicas were seen to write, where they were traced."""
    clean = functools.partial(_clean, masks(secrets))
    parts = []
    for replica in result.replicas:
        recorded = Report()
        path = Path(result.folder, layout.tests(replica.name, replica.attempt))
        with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
            recorded = read_recorded(lines, clean)
        parts.append(recorded)
    known = "pytest" if any("pytest" in part.sources for part in parts) else None
    files = _Files(result, checkout, written)
    junit = [*_named(files, job, globs, clean, known)] if globs else [*_found(files, clean, known)]
    if not any(part.cases for part in junit):
        parts = [
            part if part.sources else read_printed(tail(replica.log, _TAIL), clean)
            for part, replica in zip(parts, result.replicas, strict=True)
        ]
    report = _merged([*parts, *junit])
    return with_digests(report, checkout) if checkout else report


def discard_recordings(result: RunResult) -> None:
    """They are many times the size of the stored report, and no secret is masked in them."""
    for path in Path(result.folder).glob(layout.tests("*", 0).replace("/0/", "/*/")):
        path.unlink(missing_ok=True)


class _Files:
    """Tells the files that this run wrote from those that a commit or an earlier run left."""

    def __init__(
        self, result: RunResult, checkout: Checkout | None, written: Collection[str]
    ) -> None:
        self.output = os.path.join(result.folder, layout.OUTPUT)
        self._root = checkout.root if checkout else "/"
        self._committed = checkout.files if checkout else {}
        self._started = min((r.started for r in result.replicas if r.started), default=None)
        self.written = {os.path.normpath(os.path.join(self._root, path)) for path in written}

    def fresh(self, path: str) -> bool:
        if self._started is None or not os.path.isfile(path):
            return False
        if path.startswith(self.output + "/"):
            return True
        committed = os.path.relpath(path, self._root) in self._committed
        slack = 0 if committed and path not in self.written else _SLACK
        return os.path.getmtime(path) >= self._started - slack


def _named(
    files: _Files, job: JobSpec, globs: Sequence[str], clean: Clean, known: str | None
) -> Iterator[Report]:
    paths = {
        os.path.normpath(path)
        for folder in {*workdirs(job).values(), files.output}
        for pattern in globs
        for path in glob_with_hidden(folder, pattern)
    }
    fresh = sorted(filter(files.fresh, paths))
    if not fresh:
        yield Report(problem=f"the run wrote no file that matches --junit {', '.join(globs)}")
    for path in fresh:
        try:
            yield read_junit(Path(path), clean, ignoring=known)
        except NotJUnit as error:
            yield Report(problem=f"{os.path.basename(path)} is not JUnit XML: {error}")


def _found(files: _Files, clean: Clean, known: str | None) -> Iterator[Report]:
    output = map(str, Path(files.output).rglob("*.xml"))
    for path in sorted({*output, *(path for path in files.written if path.endswith(".xml"))}):
        if files.fresh(path):
            with contextlib.suppress(NotJUnit):
                yield read_junit(Path(path), clean, ignoring=known)


def _merged(parts: Sequence[Report]) -> Report:
    """By halves, since Maven writes a file for each of thousands of classes."""
    if len(parts) < 2:
        return parts[0] if parts else Report()
    return _merged(parts[: len(parts) // 2]) | _merged(parts[len(parts) // 2 :])


def _clean(secrets: Sequence[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text[:_LONGEST].encode(errors="replace").decode()
