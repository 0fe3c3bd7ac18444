"""Calls reach their handlers across a socket, and errors come back under the right name."""

import errno
import socket
import threading

import pytest

from bireme_jobs.errors import (
    ClusterError,
    DiskError,
    InputError,
    InternalError,
    NodeLost,
    classify,
)
from bireme_launcher.cluster import rpc
from bireme_launcher.node.agent import Agent
from bireme_launcher.node.node_run import NodeRun
from bireme_launcher.protocol import files, node
from bireme_launcher.protocol.calls import Call, Service
from bireme_launcher.protocol.cluster import Release, Reserve
from bireme_launcher.workspace.files import Files
from bireme_launcher.workspace.mirror import Blobs

ERRORS = {
    "input": InputError("bad"),
    "disk": OSError(errno.ENOSPC, "No space left"),
    "system": OSError(errno.EMFILE, "Too many open files"),
    "bug": KeyError("oops"),
    "path": FileNotFoundError(errno.ENOENT, "No such file"),
}


class Double(Call[int]):
    number: int


class Fail(Call[None]):
    how: str


class Hang(Call[None]):
    timeout = 0.01


class Unanswered(Call[None]):
    pass


class Unreadable:
    def __reduce__(self):
        return int, ("one",)


class Doubler(Service):
    @Double.handler
    def _double(self, call):
        return call.number * 2


class Server(Service):
    def __init__(self):
        self.reserved = set()
        self.over = threading.Event()

    def parts(self):
        return [Doubler()]

    @Fail.handler
    def _fail(self, call):
        if call.how == "unpicklable":
            return threading.Lock()
        raise ERRORS[call.how]

    @Hang.handler
    def _hang(self, call):
        self.over.wait()

    @Reserve.handler
    def _reserve(self, call):
        self.reserved.add(call.visible_gpus)
        return call.visible_gpus

    @Release.handler
    def _release(self, call):
        self.reserved.remove(call.reservation)


@pytest.fixture
def link():
    ours, theirs = socket.socketpair()
    server, client = Server(), rpc.RpcClient(ours, lambda: "it went")
    thread = threading.Thread(target=rpc.serve, args=(theirs, server))
    thread.start()
    yield client, server, thread
    server.over.set()
    client.close()
    thread.join()


def test_each_call_gets_its_own_answer_while_another_hangs(link):
    client, _, _ = link
    with pytest.raises(NodeLost, match="has not answered"):
        client.ask(Hang())
    futures = [client.submit(Double(number)) for number in range(50)]
    assert [future.result() for future in futures] == list(range(0, 100, 2))


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (Fail("input"), InputError, "bad"),
        (Fail("disk"), DiskError, "No space left"),
        (Fail("system"), ClusterError, "Too many open files"),
        (Fail("bug"), InternalError, "in _fail"),
        (Fail("path"), InternalError, "No such file"),
        (Double(threading.Lock()), InternalError, "cannot pickle"),
        (Double(Unreadable()), InternalError, "invalid literal"),
        (Fail("unpicklable"), InternalError, "cannot pickle"),
        (Unanswered(), InternalError, "no handler for Unanswered"),
    ],
)
def test_an_error_says_whose_fault_it_is(link, call, kind, words):
    error = link[0].submit(call).exception()
    assert type(error) is kind
    assert words in str(error)


def test_what_ray_raises_is_the_clusters_unless_we_called_it_wrongly():
    import ray

    assert type(classify(ray.exceptions.RaySystemError("the GCS is gone"))) is ClusterError
    with pytest.raises(TypeError) as misuse:
        ray.remote(num_cpus="two")(lambda: None)
    assert type(classify(misuse.value)) is InternalError


def test_a_hangup_fails_what_waits_and_frees_what_was_reserved(link):
    client, server, thread = link
    assert [client.ask(Reserve((), visible_gpus=name)) for name in "ab"] == ["a", "b"]
    client.ask(Release("a"))
    waiting = client.submit(Hang())
    client.close()
    thread.join()
    assert server.reserved == set()
    for future in (waiting, client.submit(Double(1))):
        assert (type(future.exception()), str(future.exception())) == (NodeLost, "it went")


def test_every_message_to_a_node_has_exactly_one_handler():
    modules = (node.__name__, files.__name__)
    messages = [kind for kind in Call.__subclasses__() if kind.__module__ in modules]
    handled = [kind for part in (Agent, NodeRun, Blobs, Files) for kind in part._handlers]
    assert node.Start in messages
    assert sorted(handled, key=str) == sorted(messages, key=str)
