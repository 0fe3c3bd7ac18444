"""Running jobs on a cluster, one after another or side by side."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence

from bireme_jobs.errors import InputError
from bireme_jobs.plan import Node
from bireme_jobs.spec import JobSpec
from bireme_launcher.builds import inputs
from bireme_launcher.client.gather import gather
from bireme_launcher.cluster.backend import Backend
from bireme_launcher.controller.allocation import Allocation
from bireme_launcher.controller.controller import Controller
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.cluster import ListNodes
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.result import RunResult
from bireme_launcher.store.entry import Entry, home
from bireme_launcher.store.recorder import Watcher


def resolve_address(address: str | None) -> str | None:
    """None for the local cluster, which "local" also names."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def open_backend(address: str | None) -> Backend:
    # Each is imported late, so that a command loads only the one that it uses.
    if address is None:
        from bireme_launcher.cluster.local.backend import LocalBackend

        return LocalBackend()
    from bireme_launcher.cluster.remote.backend import RemoteBackend

    return RemoteBackend(address)


class Launcher:
    def __init__(self, address: str | None = None, *, wait_for_nodes: bool = False) -> None:
        self.address = resolve_address(address)
        if wait_for_nodes and self.address is None:
            raise InputError("the local cluster gains no nodes.", "Give --address too.")
        self.wait_for_nodes = wait_for_nodes
        self.backend = open_backend(self.address)

    def __enter__(self) -> "Launcher":
        inputs.forget()
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()

    def nodes(self) -> Sequence[Node]:
        return self.backend.cluster().ask(ListNodes(os.environ.get("CUDA_VISIBLE_DEVICES")))

    def submit(
        self, job: JobSpec, entry: Entry, checkout: Checkout | None, environ: Mapping[str, str]
    ) -> bool:
        """Start a run that outlives this process. False if the cluster cannot control one."""
        launch = gather(job, checkout, environ, self.backend)
        return self.backend.submit(launch, entry, wait_for_nodes=self.wait_for_nodes)

    @contextlib.contextmanager
    def slot(self, *, exclusive: bool = False) -> Iterator["Slot"]:
        """With `exclusive`, its runs share their nodes with no other job of ours."""
        slot = Slot(self, exclusive=exclusive)
        try:
            yield slot
        finally:
            slot.release()


class Slot:
    """Room for one run at a time. It keeps its nodes from run to run, until `release`."""

    def __init__(self, launcher: Launcher, *, exclusive: bool) -> None:
        self._launcher = launcher
        self._allocation = Allocation(
            launcher.backend.cluster, exclusive=exclusive, wait_for_nodes=launcher.wait_for_nodes
        )

    def run(
        self,
        job: JobSpec,
        entry: Entry,
        checkout: Checkout | None = None,
        environ: Mapping[str, str] | None = None,
        stop: StopRequest | None = None,
        watcher: Watcher | None = None,
        sandbox: Sandbox | None = None,
    ) -> RunResult:
        """Raises if the job cannot run at all; whatever happens after that is in the result."""
        with entry.controlled():
            environ = os.environ if environ is None else environ
            read = functools.partial(
                gather,
                job,
                checkout,
                environ,
                self._launcher.backend,
                one_of_many=entry.is_child,
                sandbox=sandbox,
            )
            launch = read()
            bundles = self._allocation.lay_out(launch)
            stop, watcher = stop or StopRequest(), watcher or Watcher()
            controller = Controller(
                self._allocation, launch, entry, stop, watcher, home() / "cache"
            )
            return controller.run(bundles, read)

    def release(self) -> None:
        self._allocation.release()
