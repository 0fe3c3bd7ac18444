"""The job on the head that is one command's Ray driver. It ends when the command has gone."""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time

from bireme_launcher.cluster import ray_private
from bireme_launcher.cluster.remote import driver
from bireme_launcher.cluster.remote.jobs_api import letters
from bireme_launcher.cluster.remote.jobs_api.letters import Seal, Upload

_NOTICE = (
    b"This job carries the calls of one `bireme` command, encrypted. "
    b"`bireme logs` shows what a run printed.\n"
)
_LETTER = 8 << 20
_SOONEST, _LATEST = 0.002, 0.05


class _Log:
    """It holds one letter at a time, since the API can only give a log whole."""

    def __init__(self) -> None:
        self._file = sys.stdout.fileno()
        # Some versions of Ray do not open it for appending.
        fcntl.fcntl(self._file, fcntl.F_SETFL, fcntl.fcntl(self._file, fcntl.F_GETFL) | os.O_APPEND)
        self._written = 0
        self._full = False

    def take_from(self, connection: socket.socket, seal: Seal) -> bool:
        if self._full or not (data := letters.collect(connection, _LETTER)):
            return False
        with open(self._file, "wb", closefd=False) as file:
            file.write(b"\n" + seal.line(self._written, data))
        self._written, self._full = self._written + 1, True
        return True

    def note(self, received: int) -> None:
        if self._full and received == self._written:
            self.clear()

    def clear(self) -> None:
        os.ftruncate(self._file, 0)
        os.write(self._file, _NOTICE)
        self._full = False


def _carry(name: str, connection: socket.socket) -> None:
    log, seal, number = _Log(), None, 0
    heard, pause = time.monotonic(), _SOONEST
    while time.monotonic() - heard < letters.PATIENCE:
        uri = f"gcs://{letters.upload_name(name, number)}"
        if packed := ray_private.read_upload(uri):
            upload = Upload.unpack(packed)
            log.note(upload.received)
            # Only now, since the command takes this to mean that the log is clear.
            ray_private.delete_upload(uri)
            if upload.last:
                break
            if seal:
                connection.sendall(upload.data)
            seal = seal or Seal(upload.data)
            number, heard, pause = number + 1, time.monotonic(), 0.0
        if seal and log.take_from(connection, seal):
            pause = 0.0
        time.sleep(pause)
        pause = min(_LATEST, pause * 1.1 or _SOONEST)
    log.clear()


def main(name: str) -> None:
    driver.set_environment()
    import ray

    # The job brings our code along.
    ray.init(os.environ["RAY_ADDRESS"], namespace=driver.NAMESPACE, log_to_driver=False)
    ours, theirs = socket.socketpair()
    served = threading.Thread(target=driver.serve, args=(theirs, lambda: None), daemon=True)
    served.start()
    with contextlib.closing(ours):
        _carry(name, ours)
    served.join()


if __name__ == "__main__":
    main(sys.argv[1])
