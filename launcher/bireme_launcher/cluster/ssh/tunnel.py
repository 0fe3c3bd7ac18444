"""A port on this machine's loopback that leads, through ssh, to a cluster's dashboard."""

import contextlib
import itertools
import socket
import threading

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh.host.serve import Host
from bireme_launcher.cluster.ssh.record import Cluster
from bireme_launcher.cluster.ssh.relay import Relay
from bireme_launcher.cluster.ssh.session import ANSWER_SECONDS, Session


class Tunnel:
    def __init__(self, cluster: Cluster) -> None:
        down = ClusterError(
            f"the cluster at {cluster.address} is down.",
            "Start it again with `bireme cluster up --hosts`.",
        )
        if (head := cluster.head) is None:
            raise down
        self._session = Session(head.host)
        try:
            self._session.greet(head.python, or_any=True)
            with self._session.within(ANSWER_SECONDS):
                if not self._session.ask(Host.relay, head.id, cluster.dashboard_port):
                    raise down
            self._listener = socket.create_server(("127.0.0.1", 0))
        except BaseException:
            self._session.close()
            raise
        self.port: int = self._listener.getsockname()[1]
        self._relay = Relay(self._session.incoming, self._session.outgoing)
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._accept, self._carry)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._session.kill()
        for thread in self._threads:
            thread.join()

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            for number in itertools.count():
                self._relay.open(number, self._listener.accept()[0])

    def _carry(self) -> None:
        self._relay.run()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which wakes `_accept`
        self._session.close()
