"""Checks of the links over real Ray. They run in a process that has started a local head."""

import threading

import ray

from bireme_jobs.errors import NodeLost
from bireme_launcher.cluster.links import Links
from bireme_launcher.cluster.ray_cluster import AGENT_OPTIONS, RayAgent, RayTransport
from bireme_launcher.protocol.calls import Call
from bireme_launcher.protocol.files import PIECE
from bireme_launcher.protocol.node import RenewLease

THREADS = AGENT_OPTIONS["max_concurrency"]


class Occupy(Call[bool]):
    """Hold a thread until a renewal comes while all are held."""


class Echo(Call[bytes]):
    broadcast = True
    data: bytes


class Probe(RayAgent):
    def __init__(self):
        super().__init__(None, 0)
        self._full, self._renewed = threading.Event(), threading.Event()
        self._all = threading.Barrier(THREADS, self._full.set)

    @Occupy.handler
    def _occupy(self, call):
        self._all.wait()
        return self._renewed.wait(120)

    @RenewLease.handler
    def _renew_lease(self, call):
        if self._full.is_set():
            self._renewed.set()

    @Echo.handler
    def _echo(self, call):
        return call.data


def check():
    agents = [ray.remote(**AGENT_OPTIONS)(Probe).remote() for _ in range(2)]
    links = Links(RayTransport(agents), len(agents))
    links.keep_leases()
    large = Echo(bytes(PIECE))
    for future in [links.submit(node, large) for node in (0, 1)]:
        assert future.result() == large.data
    for future in [links.submit(0, Occupy()) for _ in range(THREADS)]:
        assert future.result(), "no renewal got past the calls"
    waiting = links.submit(1, Occupy())
    ray.kill(agents[1])
    assert isinstance(waiting.exception(), NodeLost)
    assert links.close() == [0]
