"""The form in which bytes cross between a command and its gateway.

Whoever can open the dashboard can read a job's log, but no page shows an upload. So the first
upload is a key, and everything in the log is sealed with it.
"""

import base64
import hashlib
import hmac
import re
import select
import socket
import struct
from dataclasses import dataclass

# A gateway that hears nothing for this long ends, and the command writes well within it.
PATIENCE, HEARTBEAT = 60.0, 10.0

_HEAD = struct.Struct("!?Q")
_TAG = 32
LINE = re.compile(r"^sealed (\d+) ([A-Za-z0-9+/]+={0,2}) \.$", re.MULTILINE)


def upload_name(gateway: str, number: int) -> str:
    return f"{gateway}-{number}.zip"


@dataclass(frozen=True)
class Upload:
    data: bytes
    # How many of the gateway's letters have arrived.
    received: int = 0
    last: bool = False

    def packed(self) -> bytes:
        return _HEAD.pack(self.last, self.received) + self.data

    @staticmethod
    def unpack(packed: bytes) -> "Upload":
        last, received = _HEAD.unpack_from(packed)
        return Upload(packed[_HEAD.size :], received, last)


@dataclass(frozen=True, repr=False)
class Seal:
    """Encrypt, then sign. A node has only the standard library, whose one key stream is SHAKE's.

    A key serves one gateway, which uses each number once.
    """

    key: bytes

    def line(self, number: int, data: bytes) -> bytes:
        hidden = self._flipped(number, data)
        return b"sealed %d %b .\n" % (number, base64.b64encode(self._tag(number, hidden) + hidden))

    def open(self, number: int, log: str) -> bytes | None:
        """None unless the log has all of that letter: it may be read as it is being replaced."""
        for found in LINE.finditer(log):
            if int(found[1]) == number and len(found[2]) % 4 == 0:
                sealed = base64.b64decode(found[2])
                if hmac.compare_digest(sealed[:_TAG], self._tag(number, sealed[_TAG:])):
                    return self._flipped(number, sealed[_TAG:])
        return None

    def _flipped(self, number: int, data: bytes) -> bytes:
        stream = hashlib.shake_256(self._own_key(b"hide", number)).digest(len(data))
        flipped = int.from_bytes(data, "little") ^ int.from_bytes(stream, "little")
        return flipped.to_bytes(len(data), "little")

    def _tag(self, number: int, hidden: bytes) -> bytes:
        return hmac.digest(self._own_key(b"sign", number), hidden, "sha256")

    def _own_key(self, use: bytes, number: int) -> bytes:
        return hmac.digest(self.key, b"%b %d" % (use, number), "sha256")


def collect(connection: socket.socket, limit: int) -> bytes | None:
    """What can be read now, with what follows close behind. None once the other end has closed."""
    data, ready, wait = bytearray(), select.poll(), 0
    ready.register(connection, select.POLLIN)
    while len(data) < limit and ready.poll(wait):
        try:
            piece = connection.recv(limit - len(data))
        except ConnectionResetError:
            piece = b""
        if not piece:
            return bytes(data) or None
        data += piece
        wait = 20 if len(data) > 1 << 16 else 1
    return bytes(data)
