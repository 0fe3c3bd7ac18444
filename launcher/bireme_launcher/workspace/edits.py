"""Noticing that a job's code is no longer what was launched."""

import contextlib
import os
import re
from pathlib import Path

from bireme_jobs.spec import JobSpec
from bireme_launcher.workspace.folders import listed

# Other files are as likely to be the job's own output, so they count only if a command names them.
_CODE = (".py", ".pyx", ".sh", ".so", ".c", ".cc", ".cpp", ".cu", ".h", ".R", ".jl", ".lua")
_SETTINGS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".conf")
_SHOWN = 5


def word_of_edits(job: JobSpec, folder: str, since: float) -> str | None:
    """It goes by the files' times, so that a run that never restarts pays nothing."""
    words = set()
    for role in job.roles.values():
        text = role.command if isinstance(role.command, str) else " ".join(role.command)
        for word in re.findall(r"[^\s'\"=;|&()<>]+", text):
            words.add(os.path.relpath(os.path.join(role.workdir or job.workdir, word), folder))
    edited = []
    for path in listed(Path(folder)):
        full = os.path.join(folder, path)
        read = path in words and (path.endswith(".json") or os.access(full, os.X_OK))
        # The stored job is the one that runs, whatever its file says now.
        if (read or path.endswith(_CODE + _SETTINGS)) and full != os.path.abspath(job.file or "/"):
            with contextlib.suppress(OSError):
                # Unlike the time of modification, no tool can set this one back.
                edited += [path] * (os.stat(full).st_ctime > since)
    if not edited:
        return None
    more = f" and {len(edited) - _SHOWN} more" if len(edited) > _SHOWN else ""
    names = ", ".join(sorted(edited)[:_SHOWN])
    return f"A restart ran code that has changed since the launch: {names}{more}."
