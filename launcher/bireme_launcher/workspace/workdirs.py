"""Which folders a run needs, and where in them each role works."""

import functools
import os
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.spec import JOB_ITSELF, JobSpec, workdirs
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.launch import Folder, Workdir
from bireme_launcher.workspace.folders import listed


def lay_out(job: JobSpec, checkout: Checkout | None) -> tuple[list[Folder], dict[str, Workdir]]:
    """A working folder that lies in another is part of it, so that `..` keeps its meaning."""
    wanted = workdirs(job)
    roles = [path for owner, path in wanted.items() if owner]
    if not job.setup and all(_within(path, job.workdir) is None for path in roles):
        del wanted[JOB_ITSELF]
    folders = [Folder(checkout.root, checkout.project, checkout.files)] if checkout else []
    files_of = functools.cache(lambda folder: listed(Path(folder)))

    def holds(folder: Folder, path: str) -> bool:
        if (inner := _within(path, folder.path)) is None:
            return False
        if inner == "." or folder.files is not None:
            return True
        # Not if git ignores it, or it is a link.
        return any(file.startswith(f"{inner}/") for file in files_of(folder.path))

    found = {}
    for owner, path in sorted(wanted.items(), key=lambda pair: len(pair[1])):
        number = next((n for n, folder in enumerate(folders) if holds(folder, path)), len(folders))
        if number == len(folders):
            if not os.path.isdir(path):
                whose = f"{owner}'s" if owner else "the job's"
                raise InputError(f"{whose} working folder, {path}, does not exist.")
            folders.append(Folder(path, f"{os.uname().nodename}:{path}"))
        found[owner] = Workdir(number, os.path.relpath(path, folders[number].path))
    return folders, found


def _within(path: str, folder: str) -> str | None:
    relative = os.path.relpath(path, folder)
    return None if relative.split("/")[0] == ".." else relative
