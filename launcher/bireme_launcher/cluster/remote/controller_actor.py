"""A detached run on a remote cluster: its controller is an actor, and its folder is on a node."""

import dataclasses
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bireme_jobs.plan import Bundle
from bireme_launcher.client.gather import Launch
from bireme_launcher.cluster.ray_cluster import RayCluster, answer
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.controller import Controller
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.node.agent import Receiver, Served
from bireme_launcher.protocol.cluster import NodeLost
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import remove
from bireme_launcher.store.recorder import Watcher
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.cache import node_home

# A conductor whose caller died before giving it a run does not stay for ever.
_ABANDONED = 3600.0


class ControllerActor(Receiver):
    def __init__(self) -> None:
        super().__init__()
        self._handle = ray.get_runtime_context().current_actor
        self._abandoned = threading.Timer(_ABANDONED, self._exit)
        self._abandoned.start()

    def _exit(self) -> None:
        ray.kill(self._handle)

    def conduct(
        self, entry: Entry, launch: Launch, bundles: tuple[Bundle, ...], wait_for_nodes: bool
    ) -> tuple[str, str]:
        """Returns this node's id and the run's folder on it."""
        cache = node_home()
        entry = dataclasses.replace(entry, path=cache / "runs" / entry.path.name).write()
        relayed = {f.project: str(self.blobs.folder(f.project)) for f in launch.order.folders}
        launch = dataclasses.replace(launch, relayed=relayed)
        cluster = RayCluster()
        allocation = Allocation(lambda: cluster, wait_for_nodes=wait_for_nodes)
        control = Controller(allocation, launch, entry, StopRequest(), Watcher(), cache)

        def run() -> None:
            try:
                control.run(bundles)
                allocation.release()
            finally:
                entry.unlock()
                # Later than our answer to the caller, however short the run.
                threading.Timer(1, self._exit).start()

        self._abandoned.cancel()
        threading.Thread(target=run, daemon=True).start()
        return ray.get_runtime_context().get_node_id(), str(entry.path)


class Visitor(Served):
    """What a command may do with a detached run's folder."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def survey(self) -> tuple[bool, dict[str, int]]:
        """Whether its controller lives, and then the sizes of its files."""
        entry = Entry.open(self._folder)
        return entry is not None and entry.alive, transfer.sizes(self._folder)

    def read(self, spans: list[transfer.Span]) -> list[bytes]:
        return transfer.read(self._folder, spans)

    def stop(self) -> None:
        if entry := Entry.open(self._folder):
            entry.request_stop()

    def delete(self) -> None:
        if os.path.exists(self._folder / "entry.json"):
            remove(self._folder)


def _visit(folder: str, method: str, *arguments: object) -> object:
    return Visitor(folder).serve(method, *arguments)


class ControllerActors:
    """The driver's calls for detached runs."""

    def __init__(self) -> None:
        self._actors: dict[str, Any] = {}
        self._visit: Any = ray.remote(num_cpus=0, max_retries=0)(_visit)

    def conductor(self, run: str, method: str, *arguments: object) -> Any:
        if run not in self._actors:
            # The head outlives the other nodes, and no autoscaler takes it away.
            options = {"lifetime": "detached", "resources": {"node:__internal_head__": 0.001}}
            actor: Any = ray.remote(num_cpus=0)(ControllerActor)
            self._actors[run] = actor.options(name=f"bireme-{run}", **options).remote()
        return _reached(lambda: self._actors[run].serve.remote(method, *arguments))

    def visit(self, node: str, folder: str, method: str, *arguments: object) -> Any:
        """None if that node is no longer in the cluster."""
        if not any(found["NodeID"] == node and found["Alive"] for found in ray.nodes()):
            return None
        there = self._visit.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False))
        return _reached(lambda: there.remote(folder, method, *arguments))


def _reached(call: Callable[[], Any]) -> Any:
    try:
        return answer(call(), 180)
    except (RayError, ConnectionError) as error:
        raise NodeLost(f"the head node does not answer: {type(error).__name__}.") from error
