"""One ssh connection, with our code running at its other end (`host/serve.py`)."""

import base64
import contextlib
import functools
import io
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import typing
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

import bireme_jobs
import bireme_launcher
from bireme_jobs.errors import ClusterError, InternalError
from bireme_jobs.plain import from_plain, to_plain
from bireme_jobs.wording import listing, shorten
from bireme_launcher.cluster.ssh.host import serve
from bireme_launcher.cluster.ssh.host.serve import Host
from bireme_launcher.cluster.ssh.host.survey import PYTHON_NAMES, PYTHONS

P = ParamSpec("P")
R = TypeVar("R")

# Everything else, host key checks included, is left to the user's config.
_SSH = (
    "ssh",
    "-T",
    "-oBatchMode=yes",
    "-oRemoteCommand=none",
    "-oClearAllForwardings=yes",
    # A master that the user has is used, but ours would outlive us.
    "-oControlMaster=no",
    "-oServerAliveInterval=10",
)
ANSWER_SECONDS = 30
_CLOSING_SECONDS = 20
_READY, _NO_PYTHON = "bireme-is-ready", "bireme-found-no-python"
_BOOT = f"""\
import base64, sys, tempfile
print("{_READY}", flush=True)
with tempfile.NamedTemporaryFile(prefix="bireme-", suffix=".zip") as code:
    code.write(base64.b64decode(sys.stdin.buffer.readline()))
    code.flush()
    sys.path.insert(0, code.name)
    from bireme_launcher.cluster.ssh.host.serve import main
    main(code.name)
"""


def zipped(pattern: str, *packages: ModuleType) -> str:
    """In base64, the packages' files that match."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for folder in (Path(package.__path__[0]) for package in packages):
            for file in folder.rglob(pattern):
                if file.suffix not in (".pyc", ".exe"):
                    archive.write(file, file.relative_to(folder.parent))
    return base64.b64encode(buffer.getvalue()).decode()


@functools.cache
def _code() -> bytes:
    return zipped("*.py", bireme_jobs, bireme_launcher).encode() + b"\n"


def _script(names: Iterable[str]) -> str:
    """For `sh`. It is one command, so the shell has read it all before Python reads on."""
    words = " ".join(
        f'"$HOME"/{shlex.quote(name[2:])}' if name.startswith("~/") else shlex.quote(name)
        for name in names
    )
    suits = f"import sys; sys.exit('%d.%d' % sys.version_info[:2] not in {PYTHONS})"
    return f"""{{
for python in {words}; do
  "$python" -c {shlex.quote(suits)} </dev/null >/dev/null 2>&1 &&
    exec "$python" -I -c {shlex.quote(_BOOT)}
done
for python in {words}; do "$python" -V 2>&1 </dev/null; done
echo {_NO_PYTHON}; exit
}}
"""


class Session:
    """When it closes, for whatever reason, the host ends what it has not been told to keep."""

    def __init__(self, host: str) -> None:
        self.host, self._code = host, _code()
        self._greeted = self._timed_out = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._ssh = subprocess.Popen(
                # The login shell may be csh or fish, so all else goes by standard input.
                [*_SSH, "--", host, "exec sh"],
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                # With no terminal, not even the ssh to a jump host can prompt.
                start_new_session=True,
            )
        except FileNotFoundError as error:
            self._errors.close()
            raise ClusterError(
                f"cannot reach {host}: there is no ssh on the PATH.", "Install OpenSSH's client."
            ) from error
        self.outgoing = typing.cast(IO[bytes], self._ssh.stdin)
        self.incoming = typing.cast(IO[bytes], self._ssh.stdout)

    def greet(self, python: str | None, *, or_any: bool) -> None:
        """Start our code there in this Python. With None, any that suits will do."""
        names = [python, *PYTHON_NAMES * or_any] if python else PYTHON_NAMES
        said = b""
        with self.within(ANSWER_SECONDS):
            self._write(_script(names).encode(errors="surrogateescape"))
            # Start-up files may print anything first.
            while not said.endswith(f"{_READY}\n".encode()):
                if said.endswith(f"{_NO_PYTHON}\n".encode()):
                    raise self._no_python(python, said)
                said += self._read()
            self._write(self._code)
            # A request that came with the code would be lost in the first reader's buffer.
            while not self._read().endswith(f"{serve.LISTENING}\n".encode()):
                pass
        self._greeted = True

    def ask(self, method: Callable[Concatenate[Host, P], R], *words: P.args, **_: P.kwargs) -> R:
        self._write(json.dumps([method.__name__, *to_plain(words)]).encode() + b"\n")
        answer: dict[str, Any] = json.loads(self._read())
        if "error" in answer:
            kind = InternalError if answer["bug"] else ClusterError
            raise kind(f"{self.host}: {answer['error']}", answer["hint"])
        result: R = from_plain(typing.get_type_hints(method)["return"], answer["result"])
        return result

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """A host that takes longer over this is given up."""

        def give_up() -> None:
            self._timed_out = True
            self.kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def hang_up(self) -> None:
        if not self._greeted:
            self.kill()
        with contextlib.suppress(OSError):
            self.outgoing.close()

    def close(self) -> bool:
        """Whether the host is known to have ended what it was not told to keep."""
        with self.within(_CLOSING_SECONDS):
            self.hang_up()
            self._ssh.wait()
        self.incoming.close()
        self._errors.close()
        return self._ssh.returncode == 0

    def kill(self) -> None:
        if self._ssh.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._ssh.pid, signal.SIGKILL)  # with any ssh to a jump host

    def _write(self, data: bytes) -> None:
        # If ssh has ended, the next read says why.
        with contextlib.suppress(OSError, ValueError):
            self.outgoing.write(data)
            self.outgoing.flush()

    def _read(self) -> bytes:
        if (line := self.incoming.readline()).endswith(b"\n"):
            return line
        code = self._ssh.wait()
        said = os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")
        lines = [line.strip() for line in said.splitlines() if re.search(r"\w", line)]
        why = shorten(" ".join(lines[-3:]), 400) or f"ssh ended with code {code}"
        why = "it did not answer in time" if self._timed_out else why.rstrip(".")
        raise ClusterError(
            f"{'lost' if self._greeted else 'cannot reach'} {self.host}: {why}.",
            f"`ssh {shlex.quote(self.host)} true` must work without asking anything.",
        )

    def _no_python(self, python: str | None, said: bytes) -> ClusterError:
        found = dict.fromkeys(re.findall(r"Python (\d[\w.]+)", said.decode(errors="replace")))
        where = f"at {shorten(python, 200)}" if python else "on its PATH"
        return ClusterError(
            f"{self.host} has no Python {PYTHONS[0]} to {PYTHONS[-1]} {where}"
            + (f", only {listing(found)}." if found else "."),
            "Install one there, or give the path of one with --python.",
        )
