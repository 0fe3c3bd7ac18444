"""The process that `background.detach` starts."""

import os
import sys
from pathlib import Path

from bireme_jobs.errors import BiremeError
from bireme_launcher.store.entry import Entry


def main() -> None:
    if os.fork():  # so that nobody has to reap it
        os._exit(0)
    path, lock = sys.argv[1:]
    entry = Entry.open(Path(path))
    assert entry
    entry.adopt(int(lock))
    try:
        if entry.kind == "run":
            from bireme.running import run_stored

            run_stored(entry)
        elif entry.kind == "sweep":
            from bireme.sweeping import resume_sweep

            resume_sweep(entry.id)
        else:
            from bireme.bisecting import resume_bisect

            resume_bisect(entry.id)
    except BiremeError as error:
        sys.exit(f"error: {error}")
