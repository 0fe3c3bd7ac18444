"""Carrying on with a stored run, bisect or sweep in a process that outlives the terminal."""

import os
import subprocess
import sys

from bireme_launcher.cluster.local import lifecycle
from bireme_launcher.store.entry import Entry, home
from bireme_launcher.store.files import writing


def detach(entry: Entry) -> None:
    """The entry's lock passes to the new process, so there is no moment at which it looks dead."""
    if entry.address is None:
        lifecycle.warn_before_detaching()
    lock = entry.lock_descriptor()
    # -c would put the current folder on the path, where a user's bisect.py hides the real one.
    start = "import sys; sys.path[:] = filter(None, sys.path); "
    start += "from bireme.background_main import main; main()"
    with writing(entry.path), (entry.path / "controller.log").open("ab") as log:
        subprocess.run(
            [sys.executable, "-c", start, str(entry.path), str(lock)],
            env={**os.environ, "BIREME_HOME": str(home())},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(lock,),
            start_new_session=True,
            check=True,
        )
    entry.unlock()
