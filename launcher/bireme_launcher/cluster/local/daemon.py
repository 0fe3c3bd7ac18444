"""The process that starts the local cluster, is its only driver, and ends it when it is idle."""

import contextlib
import dataclasses
import gc
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.errors import InternalError, classify
from bireme_jobs.plain import from_plain
from bireme_launcher.cluster import rpc
from bireme_launcher.cluster.local import members, temp_folder
from bireme_launcher.cluster.local.head import Head
from bireme_launcher.cluster.local.lifecycle import SetIdle, Settings
from bireme_launcher.cluster.local.machine import Machine
from bireme_launcher.protocol.calls import Service
from bireme_launcher.store.private import peer_is_us


class Daemon(Service):
    def __init__(self, folder: Path, settings: Settings, record: Path) -> None:
        self._settings, self._record = settings, record
        machine = Machine.measure(settings)
        self._head = Head(folder, machine)
        from bireme_launcher.cluster.local.scheduler import LocalScheduler

        self._cluster = LocalScheduler(machine.ledger())
        self._keeper = temp_folder.Keeper(folder)
        self._lock = threading.Lock()
        self._commands = 0
        self._idle_since = time.monotonic()
        self.ending = threading.Event()

    def parts(self) -> Sequence[Service]:
        return (self._cluster,)

    def hello(self) -> dict[str, Any]:
        """Plain values only: the command may be of another version."""
        return {
            "pid": os.getpid(),
            "address": self._head.address,
            "ray": self._head.ray_version,
            "jobs": self._cluster.jobs,
            "cpus": self._settings.cpus,
            "gpus": self._settings.gpus,
            "idle": self._settings.idle,
        }

    @SetIdle.handler
    def _set_idle(self, call: SetIdle) -> None:
        self._settings = dataclasses.replace(self._settings, idle=call.seconds)

    def end(self, even_if_busy: bool) -> bool:
        with self._lock:
            if even_if_busy or self._commands == 1:
                self.ending.set()
        return self.ending.is_set()

    def _serve(self, connection: socket.socket) -> None:
        try:
            rpc.serve(connection, self, {"hello": self.hello, "end": self.end})
        finally:
            with self._lock:
                self._commands -= 1
                self._idle_since = time.monotonic()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            with self._lock:
                # What arrives is unpickled, and so can run any code.
                if self.ending.is_set() or not peer_is_us(connection):
                    connection.close()
                    continue
                self._commands += 1
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def run(self, listener: socket.socket) -> None:
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        while not self.ending.wait(0.25):
            if name := self._head.dead_process():
                print(f"its {name} died", flush=True)
                break
            reachable = self._keeper.mend() and self._record.exists()
            with self._lock:
                idle = time.monotonic() - self._idle_since
                if not self._commands and (idle > self._settings.idle or not reachable):
                    self.ending.set()
        else:
            print("it was shut down", flush=True)
        self.ending.set()


def main() -> None:
    if os.fork():  # so that it is no child of the command that needed it first
        os._exit(0)
    gc.set_threshold(100_000)  # importing Ray makes many objects and no garbage
    told = json.loads(sys.argv[1])
    folder, settings = Path(told["folder"]), from_plain(Settings, told["settings"])
    listener = socket.socket(fileno=told["listener"])
    for descriptor in (told["listener"], *told["locks"]):
        os.set_inheritable(descriptor, False)
    try:
        daemon = Daemon(folder, settings, Path(told["record"]))
        gc.freeze()
        gc.set_threshold(700)
        signal.signal(signal.SIGTERM, lambda *_: daemon.ending.set())
        daemon.run(listener)
    except Exception as error:
        cause = classify(error)
        # A bug's hint is a traceback, which stays in the log.
        said = f"{cause.hint}\nit failed: {cause.message}"
        print(said if isinstance(cause, InternalError) else f"it failed: {cause}", flush=True)
    finally:
        members.end(folder)
        with contextlib.suppress(OSError):
            os.unlink(told["record"])
        temp_folder.discard(folder)
        # Ray's exit handlers would wait for the daemons that we have just ended.
        os._exit(0)


if __name__ == "__main__":
    main()
