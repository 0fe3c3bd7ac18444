"""A remote cluster, as a backend: files are shipped, and a detached run lives on its head."""

from collections.abc import Mapping

from bireme_jobs.scheduling import packing
from bireme_launcher.cluster.backend import Backend
from bireme_launcher.cluster.remote import connection
from bireme_launcher.cluster.remote.calls import StartRun, ToController
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.protocol.calls import Relay
from bireme_launcher.protocol.cluster import ListNodes
from bireme_launcher.protocol.launch import Launch
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import write_json
from bireme_launcher.store.runs import write_job
from bireme_launcher.workspace.shipped import Shipped


class RemoteBackend(Backend):
    def __init__(self, address: str) -> None:
        super().__init__(Shipped())
        self._address = address

    def _connect(self) -> RpcClient:
        return connection.connect(self._address)

    def caller(self, environ: Mapping[str, str]) -> None:
        return None

    def submit(self, launch: Launch, entry: Entry, *, wait_for_nodes: bool) -> bool:
        nodes = self.cluster().ask(ListNodes())
        bundles = packing.pack(launch.job, nodes, wait_for_nodes=wait_for_nodes)
        write_job(entry, launch.job)
        actor = Relay(self.cluster(), lambda call: ToController(entry.id, call))
        self.workspace.stage(actor, launch.spec.folders)
        location = actor.ask(StartRun(entry, launch, bundles, wait_for_nodes))
        write_json(entry.path / layout.AWAY, location)
        return True
