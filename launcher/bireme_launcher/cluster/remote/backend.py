"""A remote cluster, as a backend: files are shipped, and runs are controlled from its head."""

from collections.abc import Mapping

from bireme_launcher.cluster.backend import Backend
from bireme_launcher.cluster.remote import connection
from bireme_launcher.cluster.remote.runner import RemoteRunner
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.workspace.shipped import Shipped


class RemoteBackend(Backend):
    def __init__(self, address: str) -> None:
        super().__init__(Shipped())
        self._address = address

    def _connect(self) -> RpcClient:
        return connection.connect(self._address)

    def caller(self, environ: Mapping[str, str]) -> None:
        return None

    def runner(self, *, exclusive: bool, wait_for_nodes: bool) -> RemoteRunner:
        return RemoteRunner(self, self._address, exclusive=exclusive, wait_for_nodes=wait_for_nodes)
