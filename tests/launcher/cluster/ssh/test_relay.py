import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bireme_launcher.cluster.ssh.relay import Relay


class Ends:
    """Two relays, joined by a link that can be cut."""

    def __init__(self):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.door = socket.create_server(("127.0.0.1", 0))
        self.link = socket.socketpair()
        self.near, far = (Relay(end.makefile("rb"), end.makefile("wb")) for end in self.link)
        place = self.server.getsockname()
        threading.Thread(target=self.near.run, daemon=True).start()
        threading.Thread(
            target=far.run, args=[lambda: socket.create_connection(place)], daemon=True
        ).start()

    def connect(self, number):
        client = socket.create_connection(self.door.getsockname(), timeout=60)
        self.near.open(number, self.door.accept()[0])
        return client

    def cut(self):
        self.link[0].shutdown(socket.SHUT_RDWR)


@pytest.fixture
def ends():
    made = Ends()
    yield made
    made.cut()


def send_all(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def test_a_connection_that_nobody_reads_does_not_hold_up_another(ends):
    data = os.urandom(20 << 20)
    unread, its_server = ends.connect(0), ends.server.accept()[0]
    send_all(its_server, data)
    client, server = ends.connect(1), ends.server.accept()[0]
    with ThreadPoolExecutor() as pool:
        pool.submit(send_all, client, data[::-1])
        assert server.makefile("rb").read() == data[::-1]
    send_all(server, b"an answer after the request's end")
    assert client.makefile("rb").read() == b"an answer after the request's end"
    assert unread.makefile("rb").read() == data


def test_connections_end_when_the_server_is_gone_or_the_link_breaks(ends):
    before, _held = ends.connect(0), ends.server.accept()
    ends.server.close()
    assert ends.connect(1).recv(1) == b""
    ends.cut()
    assert before.recv(1) == b""
    assert ends.connect(2).recv(1) == b""
