"""A stored run, bisect or sweep as a report to hand over."""

import os
from dataclasses import dataclass
from pathlib import Path

from bireme import stored
from bireme.views.reports.document import Document, visible
from bireme.views.reports.markdown import to_markdown
from bireme_bisect.sweep.result import SweepResult
from bireme_jobs.errors import InputError
from bireme_launcher.result import RunResult
from bireme_launcher.store.entry import Entry, Kind

__all__ = ["Report", "report"]


@dataclass(frozen=True)
class Report:
    id: str
    kind: Kind
    title: str
    markdown: str
    # The file that the page was written to, if one was asked for.
    html: str | None = None


def report(id: str = "last", *, html: str | os.PathLike[str] | None = None) -> Report:
    """The report as Markdown, and with `html` also as a page in that file.

        print(bireme.report(result.id).markdown)

    `id` is any unique prefix, "last", or `ID.N` for one run of a bisect or sweep. One that is still
    going on is reported as it stands. Raises InputError if it is not stored, or if the file
    cannot be written.
    """
    entry = Entry.find(id)
    document = _document(entry)
    if html is not None:
        from bireme.views.reports.html import to_html

        _write(os.fspath(html), to_html(document))
    written = None if html is None else os.path.abspath(html)
    return Report(entry.id, entry.kind, visible(document.title), to_markdown(document), written)


def page(id: str) -> str:
    from bireme.views.reports.html import to_html

    return to_html(_document(Entry.find(id)))


def git_log(id: str) -> str:
    """A bisect of commits, as `git bisect replay` reads it."""
    from bireme.rebuilding import read_bisect
    from bireme.views.reports.git_log import to_git_log
    from bireme_bisect.bisection.journal import BisectJournal

    entry = Entry.find(id)
    hint = "Name a bisect of commits: `bireme list` shows what is stored."
    if entry.kind != "bisect":
        raise InputError(f"--git-log: {entry.id} is a {entry.kind}, not a bisect.", hint)
    request, result = BisectJournal(entry).request(), read_bisect(entry)
    if request.commits is None:
        what = f"of {result.key}" if result.seeks_set else "--over a key's values"
        raise InputError(f"--git-log: bisect {entry.id} is {what}.", hint)
    if not result.new_end:
        raise InputError(
            f"--git-log: bisect {entry.id} has not begun its search.",
            f"`bireme status {entry.id}` shows how it stands.",
        )
    return to_git_log(request, request.commits, result)


def _document(entry: Entry) -> Document:
    with stored.following(entry) as going:
        result = stored.read(entry, going())
    if isinstance(result, RunResult):
        from bireme.views.reports.of_run import of_run

        return of_run(entry, result)
    if isinstance(result, SweepResult):
        from bireme.views.reports.of_sweep import of_sweep

        return of_sweep(entry, result)
    from bireme.views.reports.of_bisect import of_bisect

    return of_bisect(entry, result)


def _write(name: str, page: str) -> None:
    """An earlier page is replaced whole or not at all, and no other kind of file is."""
    path = Path(name)
    try:
        if path.exists() and (not path.is_file() or name.startswith(("/dev/", "/proc/"))):
            path.write_text(page, encoding="utf-8")
            return
        if path.exists() and path.suffix.lower() not in (".html", ".htm"):
            with path.open("rb") as file:
                if not b"<!doctype html>".startswith(file.read(15).lower()):
                    raise InputError(
                        f"--html: {name} exists, and is no HTML page.", "Name another file."
                    )
        path = path.resolve()
        # In a shared folder, a link may lie in wait under any name that can be foreseen.
        draft = path.with_name(f".{os.urandom(8).hex()}.report")
        try:
            draft.write_text(page, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"--html: cannot write {name or repr(name)}: {error.strerror or error}.",
            "Name a file in a folder that exists, such as report.html.",
        ) from None
