"""A parameter server for the embedding tables that trainers place on `pserver`.

    python -m bireme_worker.pserver

It is the command of a job's `pserver` role. It takes no options, since trainers tell it all that
it needs, and it runs until it is stopped.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import signal
import sys

from bireme_worker._threads import unhurried


def main() -> None:
    argparse.ArgumentParser(
        "python -m bireme_worker.pserver",
        description="Holds the embedding tables that a job's trainers place on pserver.",
    ).parse_args()
    host, port = os.environ.get("BIREME_HOST"), os.environ.get("BIREME_PORT", "")
    if not (host and port.isdigit()):
        sys.exit(
            "error: BIREME_HOST and BIREME_PORT must say where to listen. "
            "Make this the command of a job's pserver role, and `bireme run` sets them."
        )
    if importlib.util.find_spec("torch") is None:
        sys.exit(f"error: a pserver needs PyTorch, and {sys.executable} does not have it.")
    # Python's own handler would not run while we wait for trainers.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from bireme_worker._tables.server.serving import Server
    from bireme_worker._tables.wire import Listener

    try:
        listener = Listener(host, int(port))
    except OSError as error:
        sys.exit(f"error: cannot listen at {host}:{port}: {error}")
    print(f"listening at {host}:{port}", flush=True)
    with unhurried():
        Server().run(listener)


if __name__ == "__main__":
    main()
