"""The host's end of a session. Requests and answers are JSON, one a line.

When the requests end, it undoes what it has not been told to keep. So nothing is left half started
even if the command is killed or its link breaks.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from bireme_jobs.errors import BiremeError, ClusterError, InternalError
from bireme_jobs.plain import from_plain, to_plain
from bireme_launcher.cluster.ssh.host import install, processes, ray_node, survey
from bireme_launcher.cluster.ssh.host.ray_node import Member, Start
from bireme_launcher.cluster.ssh.host.survey import Survey
from bireme_launcher.cluster.ssh.relay import Relay

LISTENING = "bireme-is-listening"
_TIDYING_SECONDS = 3


class Host:
    """Each public method but `undo` is a request."""

    def __init__(self, code: str) -> None:
        self._code = code
        self._starter: processes.Starter | None = None
        self._folder: str | None = None
        self._ray: subprocess.Popen[bytes] | None = None
        self.relayed_port: int | None = None

    def survey(self, only_this_python: bool) -> Survey:
        return survey.survey(only_this_python)

    def reach(self, beacons: tuple[tuple[str, str, int], ...]) -> tuple[bool, ...]:
        with ThreadPoolExecutor(64) as pool:
            return tuple(pool.map(lambda beacon: survey.reaches(*beacon), beacons))

    def free_port(self, first: int, taken: tuple[int, ...]) -> int:
        return survey.free_port(first, taken)

    def begin(self, node: str, python: str, ray: str) -> bool:
        """What follows is for this new node. Whether Ray is already installed."""
        self._starter = processes.Starter(node)
        return install.installed(python, ray)

    def install(self, python: str, ray: str, pip: str) -> None:
        assert self._starter
        install.install(self._starter, python, ray, pip)

    def start(self, order: Start) -> None:
        assert self._starter
        self._folder = order.folder
        self._ray = ray_node.start(self._starter, order, self._code)

    def check(self) -> None:
        """Raises if the Ray that this session started has ended."""
        if self._ray and self._folder and self._ray.poll() is not None:
            words = processes.last_words(Path(self._folder, ray_node.LOG))
            raise ClusterError("Ray did not start.", f"Its last words were:\n{words}")

    def keep(self) -> None:
        self._starter = self._folder = None

    def members(self, node: str, dashboard_port: int, token: str) -> tuple[Member, ...]:
        # If our head is gone, whoever has its port now must not be sent the token.
        return ray_node.members(dashboard_port, token) if self.running(node) else ()

    def running(self, node: str) -> bool:
        return bool(processes.marked(node))

    def end(self, node: str, folder: str) -> None:
        processes.end(node)
        shutil.rmtree(folder, ignore_errors=True)

    def relay(self, node: str, port: int) -> bool:
        """If the node runs, the rest of the session is a tunnel to this port."""
        self.relayed_port = port if self.running(node) else None
        return self.relayed_port is not None

    def undo(self, busy: threading.Thread | None) -> None:
        if self._starter:
            self._starter.close()
            if busy:
                busy.join(_TIDYING_SECONDS)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _answer(host: Host, name: str, words: list[Any], answers: IO[bytes]) -> None:
    answer: dict[str, object]
    try:
        method = getattr(host, name)
        kinds = typing.get_type_hints(method).values()
        answer = {"result": to_plain(method(*map(from_plain, kinds, words)))}
    except Exception as caught:
        if isinstance(caught, OSError):
            caught = ClusterError(f"{caught}.")
        error = caught if isinstance(caught, BiremeError) else InternalError.of(caught)
        bug = isinstance(error, InternalError)
        answer = {"error": error.message, "hint": error.hint, "bug": bug}
    with contextlib.suppress(OSError):
        answers.write(json.dumps(answer).encode() + b"\n")
        answers.flush()


def main(code: str) -> None:
    print(LISTENING, flush=True)
    # No child may read our requests, or write among our answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    host, busy = Host(code), None
    try:
        while (line := requests.readline()).endswith(b"\n"):
            name, *words = json.loads(line)
            # In a thread, so that we see the requests end in the middle of an install.
            busy = threading.Thread(target=_answer, args=(host, name, words, answers), daemon=True)
            busy.start()
            if name == Host.relay.__name__:
                busy.join()
                if port := host.relayed_port:
                    Relay(requests, answers).run(
                        lambda: socket.create_connection(("127.0.0.1", port))
                    )
                return
    finally:
        host.undo(busy)
