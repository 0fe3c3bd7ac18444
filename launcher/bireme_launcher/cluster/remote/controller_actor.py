"""A detached run on a remote cluster: its controller is an actor, and its folder is on a node."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bireme_jobs.errors import NodeLost
from bireme_launcher.cluster.ray_cluster import RayCluster, answer
from bireme_launcher.cluster.remote import calls
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.controller import Controller
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.calls import Call, Service
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import remove
from bireme_launcher.store.recorder import Watcher
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.cache import Cache, node_home
from bireme_launcher.workspace.mirror import Blobs
from bireme_launcher.workspace.shipped import Shipped

# An actor whose caller died before giving it a run does not stay for ever.
_ABANDONED = 3600.0


class ControllerActor(Service):
    def __init__(self) -> None:
        self._exit = functools.partial(ray.kill, ray.get_runtime_context().current_actor)
        self._abandoned = threading.Timer(_ABANDONED, self._exit)
        self._abandoned.start()
        self._blobs: Blobs | None = None

    def parts(self) -> Sequence[Blobs]:
        # Not made at the start, where an error would not reach the caller.
        self._blobs = self._blobs or Blobs(Cache(node_home()))
        return (self._blobs,)

    @calls.StartRun.handler
    def _start(self, call: calls.StartRun) -> calls.RemoteLocation:
        cache, (blobs,) = node_home(), self.parts()
        entry = dataclasses.replace(call.entry, path=cache / "runs" / call.entry.path.name).write()
        relayed = {f.project: str(blobs.folder(f.project)) for f in call.launch.spec.folders}
        launch = dataclasses.replace(call.launch, workspace=Shipped(relayed))
        cluster = RayCluster()
        allocation = Allocation(lambda: cluster, wait_for_nodes=call.wait_for_nodes)
        controller = Controller(allocation, launch, entry, StopRequest(), Watcher(), cache)

        def run() -> None:
            try:
                controller.run(call.bundles)
                allocation.release()
            finally:
                entry.unlock()
                # Later than our answer to the caller, however short the run.
                threading.Timer(1, self._exit).start()

        self._abandoned.cancel()
        threading.Thread(target=run, daemon=True).start()
        return calls.RemoteLocation(ray.get_runtime_context().get_node_id(), str(entry.path))


class RunFolder(transfer.Files):
    """What a command may do with a detached run's folder."""

    @calls.SurveyRun.handler
    def _survey(self, call: calls.SurveyRun) -> tuple[bool, dict[str, int]]:
        entry = Entry.open(self.root)
        return entry is not None and entry.alive, transfer.sizes(self.root)

    @calls.StopRun.handler
    def _stop(self, call: calls.StopRun) -> None:
        if entry := Entry.open(self.root):
            entry.request_stop()

    @calls.DeleteRun.handler
    def _delete(self, call: calls.DeleteRun) -> None:
        if (self.root / "entry.json").exists():
            remove(self.root)


def _visit(folder: str, call: Call[object]) -> object:
    return RunFolder(Path(folder)).serve(call)


class DetachedRuns(Service):
    """The driver's way to them."""

    def __init__(self) -> None:
        self._actors: dict[str, Any] = {}
        self._visit: Any = ray.remote(num_cpus=0, max_retries=0)(_visit)

    @calls.ToController.handler
    def _to_controller(self, call: calls.ToController[Any]) -> Any:
        if call.run not in self._actors:
            # The head outlives the other nodes, and no autoscaler takes it away.
            options = {"lifetime": "detached", "resources": {"node:__internal_head__": 0.001}}
            actor: Any = ray.remote(num_cpus=0)(ControllerActor)
            self._actors[call.run] = actor.options(name=f"bireme-{call.run}", **options).remote()
        return _reached(lambda: self._actors[call.run].serve.remote(call.call))

    @calls.ToRunFolder.handler
    def _to_folder(self, call: calls.ToRunFolder[Any]) -> Any:
        node = call.location.node
        if not any(found["NodeID"] == node and found["Alive"] for found in ray.nodes()):
            return None
        there = self._visit.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False))
        return _reached(lambda: there.remote(call.location.folder, call.call))


def _reached(send: Callable[[], Any]) -> Any:
    try:
        return answer(send(), 180)
    except (RayError, ConnectionError) as error:
        raise NodeLost(f"the head node does not answer: {type(error).__name__}.") from error
