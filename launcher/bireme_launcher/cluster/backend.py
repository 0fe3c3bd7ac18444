"""All that differs between one kind of cluster and another."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from bireme_jobs.plan import Node
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.protocol.cluster import ListNodes
from bireme_launcher.protocol.launch import Caller, Launch, Workspace
from bireme_launcher.store.entry import Entry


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
    def submit(self, launch: Launch, entry: Entry, *, wait_for_nodes: bool) -> bool:
        """Hand a run to a controller inside the cluster. False if the cluster hosts none."""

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
