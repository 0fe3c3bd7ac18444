"""Running jobs on a cluster, one after another or side by side."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from bireme_jobs.errors import InputError
from bireme_jobs.plan import Node
from bireme_jobs.spec import JobSpec
from bireme_launcher.builds import inputs
from bireme_launcher.client.gather import gather
from bireme_launcher.cluster.backend import Backend, Runner, RunRequest
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.cluster import ListNodes
from bireme_launcher.protocol.launch import Launch
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.result import RunResult
from bireme_launcher.store.condensed import read_condensed
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.recorder import Watcher
from bireme_launcher.store.runs import write_job
from bireme_launcher.workspace.edits import word_of_edits


def resolve_address(address: str | None) -> str | None:
    """None for the local cluster, which "local" also names."""
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        return None
    if re.match(r"(?i)https?://[^/]*@", address):
        raise InputError(
            "the address holds a login, which would be stored and shown.",
            "Put it in ~/.netrc, or its header in RAY_JOB_HEADERS.",
        )
    # As it is copied from a browser: http://head:8265/#/overview.
    return re.sub(r"(?i)^(https?://[^#?]*?)/*([#?].*)?$", r"\1", address)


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

    @contextlib.contextmanager
    def slot(self, *, exclusive: bool = False) -> Iterator["Slot"]:
        """With `exclusive`, its runs share their nodes with no other job of ours."""
        runner = self.backend.runner(exclusive=exclusive, wait_for_nodes=self.wait_for_nodes)
        with contextlib.closing(runner):
            yield Slot(self.backend, runner)


class Slot:
    """Room for one run at a time. It keeps its nodes from run to run, until `release`.

    A run whose entry has a history goes on from there.
    """

    def __init__(self, backend: Backend, runner: Runner) -> None:
        self._backend, self._runner = backend, runner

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
            request = self._request(job, entry, checkout, environ, sandbox)
            stop, watcher = stop or request.stop, watcher or request.watcher
            return self._runner.run(dataclasses.replace(request, stop=stop, watcher=watcher))

    def submit(
        self, job: JobSpec, entry: Entry, checkout: Checkout | None, environ: Mapping[str, str]
    ) -> bool:
        """Start a run that outlives this process. False if the cluster cannot control one."""
        return self._runner.submit(self._request(job, entry, checkout, environ, None))

    def _request(
        self,
        job: JobSpec,
        entry: Entry,
        checkout: Checkout | None,
        environ: Mapping[str, str] | None,
        sandbox: Sandbox | None,
    ) -> RunRequest:
        past = read_condensed(entry.path)

        def read() -> Launch:
            variables = os.environ if environ is None else environ
            launch = gather(
                job, checkout, variables, self._backend, one_of_many=entry.is_child, sandbox=sandbox
            )
            if not past:
                write_job(entry, job)  # only now is it known to hold no secret
            # The head's controller cannot see the folder that its copy was made from.
            copied = [f.path for f in launch.spec.folders if f.shipped and past and not checkout]
            words = filter(None, (word_of_edits(job, folder, entry.created) for folder in copied))
            return dataclasses.replace(launch, warnings=(*launch.warnings, *words))

        return RunRequest(read, entry, StopRequest(), Watcher(), past)

    def release(self) -> None:
        self._runner.release()
