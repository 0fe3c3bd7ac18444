"""A command retires the local cluster of another release, whichever of the two is the newer.

The other release's side is spelled out here, as 4ecd2a8 has it, and shares no code with today's.
"""

import contextlib
import fcntl
import io
import json
import os
import pickle
import shutil
import socket
import tempfile
import threading
import time
from pathlib import Path

import pytest

from support.cli import wait_until

HELLO = {"pid": os.getpid(), "address": "127.0.0.1:1", "jobs": 0}
HELLO |= {"cpus": 3, "gpus": 1, "idle": 900.0}


class PlainValues(pickle.Unpickler):
    def find_class(self, module, name):
        raise AssertionError(f"another release may have no {module}.{name}")


def send(connection, message):
    data = pickle.dumps(message, protocol=5)
    connection.sendall(len(data).to_bytes(8, "big") + data)


def receive(connection):
    """None once the other end has hung up."""
    size = int.from_bytes(connection.recv(8, socket.MSG_WAITALL), "big")
    data = b""
    while len(data) < size and (more := connection.recv(size - len(data))):
        data += more
    return PlainValues(io.BytesIO(data)).load() if size else None


def cluster_folder(bireme):
    return bireme.home / "cluster" / os.uname().nodename


class OldDaemon:
    def __init__(self, bireme, *, busy):
        self.busy, self.requests = busy, []
        self.folder = tempfile.mkdtemp(prefix="bireme-", dir="/tmp")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"{self.folder}/socket")
        self.listener.listen()
        cluster_folder(bireme).mkdir(parents=True)
        self.life = (cluster_folder(bireme) / "life.lock").open("w")
        fcntl.flock(self.life, fcntl.LOCK_EX)
        self.record = cluster_folder(bireme) / "berth.json"
        self.record.write_text(json.dumps({"folder": self.folder, "install": "an earlier one"}))
        self.thread = threading.Thread(target=self.live, daemon=True)
        self.thread.start()

    def live(self):
        with contextlib.suppress(OSError), self.listener:
            while not self.serve(self.listener.accept()[0]):
                pass
        # Ray takes a while to end. A command that did not wait for the lock would lose its record.
        time.sleep(0.5)
        self.record.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.life.close()

    def serve(self, connection):
        """Whether it was told to end, and agreed."""
        with connection:
            while request := receive(connection):
                number, method, arguments = request
                self.requests.append((method, *arguments))
                ends = method == "end" and (arguments[0] or not self.busy)
                send(connection, (number, HELLO if method == "hello" else ends))
                if ends:
                    return True
        return False

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join(60)


def test_an_idle_old_daemon_gives_way_and_its_size_is_kept(fresh_bireme):
    with OldDaemon(fresh_bireme, busy=False) as old:
        fresh_bireme("cluster", "up", code=0)
    assert set(old.requests) == {("hello",), ("end", False)}
    now = fresh_bireme("cluster", "status", "--json", code=0).json
    assert now["running"] and now["pid"] != HELLO["pid"]
    assert (now["total"]["cpus"], now["total"]["gpus"], now["idle"]) == (3, 1, 900)


def test_a_busy_old_daemon_is_left_alone_until_cluster_down(fresh_bireme):
    with OldDaemon(fresh_bireme, busy=True) as old:
        assert "in use" in fresh_bireme("cluster", "up", code=3).stderr
        assert fresh_bireme("cluster", "status", "--json", code=0).json["pid"] == HELLO["pid"]
        assert set(old.requests) == {("hello",), ("end", False)}
        fresh_bireme("cluster", "down", code=0)
        assert old.requests[-1] == ("end", True)
        assert not old.record.exists()


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def dial(berth):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(120)
    connection.connect(str(Path(berth["folder"], "socket")))
    return connection


def ask(connection, method, *arguments):
    send(connection, (7, method, arguments))
    number, answer = receive(connection)
    assert number == 7
    return answer


@pytest.mark.parametrize("forced", [False, True])
def test_todays_daemon_obeys_an_old_command(fresh_bireme, forced):
    size = ("--cpus", 3, "--gpus", 1, "--idle", "15m")
    up = fresh_bireme("cluster", "up", *size, "--json", code=0).json
    berth = json.loads((cluster_folder(fresh_bireme) / "berth.json").read_text())
    life = cluster_folder(fresh_bireme) / "life.lock"
    assert isinstance(berth["install"], str)
    with dial(berth) as old, dial(berth) as another:
        expected = {**HELLO, "pid": up["pid"], "address": up["address"]}
        assert ask(another, "hello").items() >= expected.items()
        assert ask(old, "end", False) is False
        assert is_locked(life)
        if not forced:
            another.close()
        wait_until(lambda: ask(old, "end", forced), what="the daemon to agree")
    wait_until(lambda: not is_locked(life), what="the daemon to end")
    assert not fresh_bireme("cluster", "status", "--json", code=0).json["running"]
