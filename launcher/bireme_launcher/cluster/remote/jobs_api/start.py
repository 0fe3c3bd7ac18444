"""The gateway's first step, which any Python can run: go on in the Python that Ray's workers use.

Ray runs a job's command in a shell, where `python` may be another Python, or missing.
"""

import os
import shlex
import sys
from pathlib import Path

TOO_OLD = "Bireme needs Python 3.10 or later, and this cluster has Python "
_OLDEST = (3, 10)
_FLAG = "--python_worker_command="


def workers_python() -> str:
    """Our parent is a worker, and its parent the raylet."""
    status = Path("/proc", str(os.getppid()), "stat").read_bytes()
    raylet = status.rpartition(b")")[2].split()[1].decode()
    words = os.fsdecode(Path("/proc", raylet, "cmdline").read_bytes()).split("\0")
    commands = (shlex.split(word[len(_FLAG) :]) for word in words if word.startswith(_FLAG))
    return next(commands, ["python"])[0]


if __name__ == "__main__":
    if sys.version_info < _OLDEST:
        sys.exit(TOO_OLD + sys.version.split()[0] + ".")
    python = workers_python()
    os.execvp(python, [python, "-m", str(__package__) + ".gateway", *sys.argv[1:]])
