"""Reading one log by itself, with or without its process's exit status."""

from pathlib import Path

from bireme_jobs.failures.opening import utf8_excerpts
from bireme_jobs.failures.reader import Log, status_of, to_failure


def read_log(source, *, exit_code=None, signal=None):
    """The failure in a file or a binary stream, or None."""
    if isinstance(source, Path):
        with source.open("rb") as stream:
            return read_log(stream, exit_code=exit_code, signal=signal)
    # As in `blame`, the log of a process that ended well is not read.
    if exit_code == 0 and not signal:
        return None
    status = status_of(exit_code, signal)
    finding = Log(utf8_excerpts(source)).cause(status)
    return finding and to_failure(finding, status)
