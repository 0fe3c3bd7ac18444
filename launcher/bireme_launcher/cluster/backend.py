"""All that differs between one kind of cluster and another."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bireme_jobs.plan import Node
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.cluster import ListNodes
from bireme_launcher.protocol.launch import Caller, Launch, Workspace
from bireme_launcher.result import RunResult
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.events import Event
from bireme_launcher.store.recorder import Watcher


@dataclass(frozen=True)
class RunRequest:
    # It reads the caller's files as they are now.
    gather: Callable[[], Launch]
    entry: Entry
    stop: StopRequest
    watcher: Watcher
    # The events of the run that this one resumes.
    past: Sequence[Event] = ()


class Runner(ABC):
    """It carries out one run at a time, and keeps their nodes from one to the next."""

    @abstractmethod
    def run(self, request: RunRequest) -> RunResult:
        """Raises if the job cannot run at all; whatever happens after that is in the result."""

    @abstractmethod
    def submit(self, request: RunRequest) -> bool:
        """Start a run that outlives this process. False if the cluster cannot control one."""

    @abstractmethod
    def release(self) -> None:
        """Give up the nodes."""

    @abstractmethod
    def close(self) -> None: ...


class Backend(ABC):
    """It connects when that is first needed, and again if the connection breaks."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._client: RpcClient | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _connect(self) -> RpcClient: ...

    @abstractmethod
    def caller(self, environ: Mapping[str, str]) -> Caller | None:
        """What replicas inherit from this process. None: they inherit from their node."""

    @abstractmethod
    def runner(self, *, exclusive: bool, wait_for_nodes: bool) -> Runner: ...

    def preview_nodes(self, visible_gpus: str | None) -> Sequence[Node]:
        """The nodes that a run would find, learned without starting a cluster."""
        return self.cluster().ask(ListNodes(visible_gpus))

    def cluster(self) -> RpcClient:
        with self._lock:
            if self._client is None or self._client.closed:
                self._client = self._connect()
            return self._client

    def close(self) -> None:
        if self._client:
            self._client.close()
