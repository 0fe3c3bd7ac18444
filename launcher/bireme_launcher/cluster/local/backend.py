"""The local cluster, as a backend: a run belongs to the caller's shell and disk."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from bireme_jobs.plan import Node
from bireme_launcher.cluster.backend import Backend
from bireme_launcher.cluster.local import lifecycle
from bireme_launcher.cluster.local.lifecycle import Settings
from bireme_launcher.cluster.local.runner import LocalRunner
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.protocol.cluster import ListNodes
from bireme_launcher.protocol.launch import Caller, ProcessAttributes
from bireme_launcher.store.entry import home
from bireme_launcher.workspace.in_place import InPlace


class LocalBackend(Backend):
    def __init__(self) -> None:
        super().__init__(InPlace())

    def _connect(self) -> RpcClient:
        return lifecycle.connect().client

    def caller(self, environ: Mapping[str, str]) -> Caller:
        return Caller(dict(environ), ProcessAttributes.of(os.getpid()), str(home() / "cache"))

    def runner(self, *, exclusive: bool, wait_for_nodes: bool) -> LocalRunner:
        return LocalRunner(Allocation(self.cluster, exclusive=exclusive))

    def preview_nodes(self, visible_gpus: str | None) -> Sequence[Node]:
        from bireme_launcher.cluster.local.machine import Machine

        cpus = gpus = None
        if running := lifecycle.find():
            with contextlib.closing(running.client):
                if running.current:
                    return running.client.ask(ListNodes(visible_gpus))
            cpus, gpus = running.settings.cpus, running.settings.gpus
        return [Machine.measure(Settings(cpus, gpus, visible_gpus=visible_gpus)).node(visible_gpus)]
