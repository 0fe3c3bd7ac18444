"""The actor on the head that controls a remote run, so that the run needs nothing of the laptop."""

import dataclasses
import functools
import os
import threading
import time
from collections.abc import Sequence

import ray

from bireme_jobs.errors import BiremeError
from bireme_launcher.cluster.ray_cluster import RayCluster
from bireme_launcher.cluster.remote import calls
from bireme_launcher.cluster.remote.run_folder import sweep
from bireme_launcher.cluster.remote.visits import Visits
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.controller import Controller
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.calls import Call, R, Service
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.private import private_folder
from bireme_launcher.store.recorder import Watcher
from bireme_launcher.workspace.cache import Cache, node_home
from bireme_launcher.workspace.mirror import Blobs
from bireme_launcher.workspace.shipped import Shipped

# With nothing to run and no call for this long, it gives up its nodes and ends. A command that
# comes back later gets a new one.
_IDLE = 60.0


class _FromTheHead(RayCluster):
    def __init__(self) -> None:
        super().__init__()
        self._visits = Visits()

    def parts(self) -> Sequence[Service]:
        return (self._visits,)


class ControllerActor(Service):
    """It runs one job at a time."""

    def __init__(self) -> None:
        self._exit = functools.partial(ray.kill, ray.get_runtime_context().current_actor)
        self._blobs: Blobs | None = None
        self._allocation: Allocation | None = None
        self._stop = StopRequest()
        # Held by a call, and by a run.
        self._serving, self._running = threading.Lock(), threading.Lock()
        self._used, self._patience = time.monotonic(), _IDLE
        threading.Thread(target=self._await_end, daemon=True).start()

    def serve(self, call: Call[R]) -> R | BiremeError:
        with self._serving:
            try:
                return super().serve(call)
            finally:
                self._used = time.monotonic()

    def _await_end(self) -> None:
        while True:
            time.sleep(0.25)
            with self._serving:
                if not self._running.locked() and time.monotonic() - self._used > self._patience:
                    self._release(calls.ReleaseNodes())
                    self._exit()

    def parts(self) -> Sequence[Blobs]:
        # Not made at the start, where an error would not reach the caller.
        self._blobs = self._blobs or Blobs(Cache(node_home()))
        return (self._blobs,)

    def _allocated(self, call: calls.Admit) -> Allocation:
        self._allocation = self._allocation or Allocation(
            functools.cache(_FromTheHead),
            exclusive=call.exclusive,
            wait_for_nodes=call.wait_for_nodes,
        )
        return self._allocation

    @calls.Admit.handler
    def _admit(self, call: calls.Admit) -> calls.RemoteLocation:
        with self._running:  # the last run may still be leaving its nodes
            self._allocated(call).lay_out(call.launch)
        folder = private_folder(node_home() / "runs") / os.urandom(8).hex()
        sweep(folder.parent)
        node = ray.get_runtime_context().get_node_id()
        return calls.RemoteLocation(node, str(folder), ray.util.get_node_ip_address())

    @calls.StartRun.handler
    def _start(self, call: calls.StartRun) -> None:
        if Entry.open(call.entry.path):
            return
        allocation, launch, (blobs,) = self._allocated(call.admit), call.admit.launch, self.parts()
        relayed = {f.project: str(blobs.folder(f.project)) for f in launch.spec.folders}
        launch = dataclasses.replace(launch, workspace=Shipped(relayed))
        bundles, entry = allocation.lay_out(launch), call.entry.write()
        stop = self._stop = StopRequest()
        controller = Controller(allocation, launch, entry, stop, Watcher(), node_home(), call.past)

        def run() -> None:
            try:
                controller.run(bundles)
                if not call.keep_nodes:
                    allocation.release()
            finally:
                entry.unlock()
                self._used = time.monotonic()
                self._running.release()

        self._running.acquire()
        threading.Thread(target=run, daemon=True).start()

    @calls.ReleaseNodes.handler
    def _release(self, call: calls.ReleaseNodes) -> None:
        with self._running:
            if self._allocation:
                self._allocation.release()

    @calls.Retire.handler
    def _retire(self, call: calls.Retire) -> None:
        # Later than our answer to this call.
        self._patience = 0.5
        if not self._running.locked():
            self._release(calls.ReleaseNodes())
        elif not self._stop.requested:
            self._stop.abandoned = True
            self._stop.request()
