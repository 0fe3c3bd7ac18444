"""Finding the local cluster of a BIREME_HOME, starting it, and ending it."""

import contextlib
import fcntl
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bireme_jobs
import bireme_launcher
from bireme_jobs.errors import ClusterError, InternalError, NodeLost
from bireme_jobs.plain import from_plain, to_plain
from bireme_launcher.cluster import ray_versions
from bireme_launcher.cluster.local import members, temp_folder
from bireme_launcher.cluster.local.watch import Frozen, WatchedClient, wake
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.protocol.calls import Call, wait_for
from bireme_launcher.protocol.launch import digest
from bireme_launcher.store.entry import home
from bireme_launcher.store.files import read_note, try_lock, write_json, writing
from bireme_launcher.store.private import peer_is_us, private_folder

# All that the cluster takes from whoever starts it. Replicas get their own caller's variables.
_PASSED_ON = ("PATH", "HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "PYTHON", "COVERAGE_")
IDLE = 300.0


@dataclass(frozen=True)
class Settings:
    # None: what the machine has.
    cpus: int | None = None
    gpus: int | None = None
    idle: float = IDLE
    visible_gpus: str | None = None


@dataclass(frozen=True)
class DaemonInfo:
    """Where a running cluster is, and which code it runs. Every release reads this file."""

    # Short and private, whatever BIREME_HOME is: a socket's path holds 107 bytes.
    folder: str
    install: str


class SetIdle(Call[None]):
    seconds: float


def _folder() -> Path:
    # The host's name is in it because home folders are often shared between machines.
    return home() / "cluster" / os.uname().nodename


def install() -> str:
    """Changes whenever any code that the cluster may have loaded does."""
    packages = (*bireme_launcher.__path__, *bireme_jobs.__path__)
    files = [
        os.path.join(folder, name)
        for package in map(os.path.realpath, packages)
        for folder, _, names in os.walk(package)
        for name in names
        if name.endswith(".py")
    ]
    files += filter(os.path.exists, (os.path.realpath(f"{p}/ray/_version.py") for p in sys.path))
    stats = {f: (s.st_size, s.st_mtime_ns) for f in files for s in [os.stat(f)]}
    return digest(sys.prefix, stats)


def _last_words() -> str:
    with contextlib.suppress(OSError):
        lines = (_folder() / "log").read_text(errors="replace").splitlines()
        if said := [line for line in lines if line.startswith(("it ", "its "))]:
            return f"the local cluster ended: {said[-1]}"
    return "the local cluster's daemon died"


def _dial(info: DaemonInfo) -> RpcClient | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(os.path.join(info.folder, "socket"))
        # Its answers are unpickled, and once /tmp has been cleaned anybody may take that path.
        if peer_is_us(connection):
            return WatchedClient(connection, _last_words, Path(info.folder), _folder() / "log")
    except OSError:
        pass
    connection.close()
    return None


@dataclass(frozen=True)
class Running:
    client: RpcClient
    hello: dict[str, Any]
    # Whether it runs this install's code, and so knows its calls.
    current: bool

    @property
    def settings(self) -> Settings:
        return Settings(self.hello["cpus"], self.hello["gpus"], self.hello["idle"])


def _recorded() -> DaemonInfo | None:
    record = read_note(_folder() / "berth.json")
    return from_plain(DaemonInfo, record) if record else None


def _lives() -> bool:
    with contextlib.suppress(OSError):
        if (lock := try_lock(_folder() / "life.lock")) is None:
            return True
        os.close(lock)
    return False


def find() -> Running | None:
    """Raises ClusterError if there is a cluster and it cannot answer."""
    tries = 0
    while info := _recorded():
        if client := _dial(info):
            return _greet(client, info)
        if not _lives():
            break
        # A daemon puts back a socket that was deleted, provided that it runs.
        for stopped in members.stopped(Path(info.folder)):
            wake(stopped, _folder() / "log")
        if (tries := tries + 1) > 50:
            raise ClusterError(
                f"the local cluster is out of reach: its socket in {info.folder} was deleted.",
                "Wait for its runs to end, or end them with `bireme cluster down --local`.",
            )
        time.sleep(0.2)
    return None


def _greet(client: RpcClient, info: DaemonInfo) -> Running | None:
    try:
        return Running(client, wait_for(client.request("hello"), 120), info.install == install())
    except Frozen:
        raise
    except NodeLost:
        client.close()
        return None


@contextlib.contextmanager
def _my_turn() -> Iterator[None]:
    with writing(_folder()):
        for name in ("cluster", "cache"):
            private_folder(home() / name)
        file = (private_folder(_folder()) / "start.lock").open("a")
    with file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def connect(wanted: Settings | None = None) -> Running:
    """Start the cluster if need be. One of another install or size gives way if it is idle."""
    with _my_turn():
        running = find()
        # An upgrade keeps what `cluster up` declared.
        old = running.settings if running else Settings()
        settings = wanted or old
        fits = (settings.cpus, settings.gpus) == (old.cpus, old.gpus)
        if running and running.current and fits:
            return running
        if running and not _end_if_idle(running):
            why = "has another size" if running.current else _other_install(running)
            raise ClusterError(
                f"the local cluster {why}, and is in use.",
                "Wait for its runs to end, or end them with `bireme cluster down --local`.",
            )
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return _start(Settings(settings.cpus, settings.gpus, settings.idle, visible))


def warn_before_detaching() -> None:
    """Say now what a start in the background would say to nobody."""
    if not ((info := _recorded()) and _lives() and info.install == install()):
        _warn_if_open(_our_ray())


def _warn_if_open(ray: str) -> None:
    if warning := ray_versions.open_to_others(ray):
        logging.getLogger("bireme").warning("warning: %s", warning)


def _our_ray() -> str:
    from importlib.metadata import version  # late, since it is slow to import

    return version("ray")


def _other_install(running: Running) -> str:
    if (theirs := running.hello.get("ray")) in (None, _our_ray()):
        return "belongs to another install of Bireme"
    return f"runs Ray {theirs}, not this install's {_our_ray()}"


def _end_if_idle(running: Running) -> bool:
    try:
        ended = bool(wait_for(running.client.request("end", False), 30))
    except NodeLost:
        ended = True
    running.client.close()
    if ended:
        os.close(_outlive())
    return ended


def down() -> bool:
    """Whether there was a cluster to end."""
    with _my_turn():
        temp_folder.sweep()
        if not (info := _recorded()):
            return False
        if was_up := _lives():
            # A daemon that is killed cannot tell its commands why.
            with contextlib.suppress(OSError), (_folder() / "log").open("a") as log:
                print("it was shut down", file=log)
        # Asking is for a daemon of another release, whose processes may have no mark.
        if not members.stopped(Path(info.folder)) and (client := _dial(info)):
            with contextlib.closing(client), contextlib.suppress(NodeLost):
                wait_for(client.request("end", True), 10)
        members.end(Path(info.folder))
        # An idle daemon of any release ends when its record has gone.
        with writing(_folder()):
            (_folder() / "berth.json").unlink(missing_ok=True)
        os.close(_outlive())
        temp_folder.discard(Path(info.folder))
        return was_up


def _outlive() -> int:
    """The lock that a daemon holds all its life."""
    deadline = time.monotonic() + 30
    while (lock := try_lock(_folder() / "life.lock")) is None:
        if time.monotonic() > deadline:
            raise ClusterError(
                "the local cluster neither answers nor ends.",
                f"If `cluster down --local` fails, kill what holds {_folder() / 'life.lock'}.",
            )
        time.sleep(0.01)
    return lock


def _start(settings: Settings) -> Running:
    record = _folder() / "berth.json"
    with contextlib.ExitStack() as stack, writing(_folder()):
        lock = _outlive()
        stack.callback(os.close, lock)
        # A killed cluster's record outlives it, and an earlier release's folder has no lock.
        if killed := _recorded():
            members.end(Path(killed.folder))
            temp_folder.discard(Path(killed.folder))
        temp_folder.sweep()
        folder, in_use = stack.enter_context(temp_folder.create())
        # Listening already, so that we can wait for an answer and need not poll.
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        os.fchmod(listener.fileno(), 0o600)  # the mode that `bind` gives its file
        listener.bind(os.path.join(folder, "socket"))
        listener.listen(256)
        write_json(record, DaemonInfo(folder, install()))
        told = {"folder": folder, "settings": settings, "record": record}
        told |= {"listener": listener.fileno(), "locks": (lock, in_use)}
        env = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        # Appended to, since commands write there as well.
        log = stack.enter_context((_folder() / "log").open("a"))
        log.truncate(0)
        subprocess.run(
            [
                sys.executable,
                "-m",
                "bireme_launcher.cluster.local.daemon",
                json.dumps(to_plain(told)),
            ],
            env={**env, members.MARK: folder},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            pass_fds=(listener.fileno(), lock, in_use),
            start_new_session=True,
            check=False,
        )
    if running := find():
        _warn_if_open(running.hello["ray"])
        return running
    kind = InternalError if InternalError.PREFIX in (why := _last_words()) else ClusterError
    raise kind(f"{why.removesuffix('.')}.", f"See {_folder() / 'log'}.")
