"""The Ray actor that serves a job on one node. Its methods are what a controller may call."""

import os
import platform
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.errors import BiremeError, ClusterError
from bireme_jobs.plan import Grant, ReplicaPlan
from bireme_launcher.builds.trees import Stamp, stamp
from bireme_launcher.node import environment, gpu_usage
from bireme_launcher.node.node_run import NodeRun
from bireme_launcher.node.outbox import NodeUpdate
from bireme_launcher.node.ports import Ports
from bireme_launcher.node.processes import Processes
from bireme_launcher.protocol.cluster import LEASE
from bireme_launcher.protocol.launch import ProcessAttributes, RunSpec
from bireme_launcher.result import Host
from bireme_launcher.store.files import DiskError
from bireme_launcher.workspace import transfer
from bireme_launcher.workspace.cache import Cache, node_home
from bireme_launcher.workspace.mirror import Blobs, Piece


class Served:
    """Ray calls `serve`, which returns our own errors as values, free of Ray's wrapping."""

    def serve(self, method: str, *arguments: object) -> object:
        try:
            return getattr(self, method)(*arguments)
        except BiremeError as error:
            return error
        except OSError as error:
            kind = DiskError if error.errno in DiskError.NUMBERS else ClusterError
            return kind(f"on node {os.uname().nodename}: {error}.")


class Receiver(Served):
    """Takes shipped files."""

    def __init__(self) -> None:
        self._blobs: Blobs | None = None

    @property
    def blobs(self) -> Blobs:
        self._blobs = self._blobs or Blobs(Cache(node_home()))
        return self._blobs

    def missing(self, project: str, names: Iterable[str]) -> set[str]:
        return self.blobs.missing(project, names)

    def put(self, project: str, pieces: Iterable[Piece]) -> None:
        self.blobs.put(project, pieces)


class Agent(Receiver):
    def __init__(self, gpus: tuple[str, ...] = (), host: str = "127.0.0.1", ray: str = "") -> None:
        super().__init__()
        self._gpus, self._host, self._ray = gpus, host, ray
        self._processes: Processes | None = None
        self._given: dict[Path, Stamp | None] = {}
        self._ports: Ports | None = None
        self._shift: NodeRun | None = None
        self._latest: NodeRun | None = None

    def use_gpus(self, gpus: tuple[str, ...]) -> None:
        self._gpus = gpus

    def beat(self, lease: float) -> None:
        if processes := self._processes:
            processes.send("lease", seconds=lease)

    def begin(
        self, node: int, order: RunSpec, folder: str | None, ports: int
    ) -> tuple[Grant, Host]:
        attributes = (
            order.caller.attributes
            if order.caller
            else ProcessAttributes.of(environment.raylet_pid())
        )
        cache = Cache(Path(order.caller.cache) if order.caller else node_home())
        if self._processes is None:
            self._processes = Processes(attributes, self._hear)
            if order.caller is None:  # the next beat may never come
                self.beat(LEASE)
        self._ports = Ports(self._host, ports)
        blobs = Blobs(cache) if order.caller else self.blobs
        self._shift = self._latest = NodeRun(node, cache, blobs, order, folder)
        self._shift.begin(self._processes)
        cores = len(attributes.cores)
        grant = Grant(self._host, _interface(self._host), self._gpus, self._ports.numbers, cores)
        return grant, Host(
            host=self._host,
            platform=platform.platform(),
            cpus=cores,
            memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            python=platform.python_version(),
            ray=self._ray,
            gpus=tuple(device.name for device in gpu_usage.devices()),
            driver=gpu_usage.driver_version(),
        )

    def move_ports(self, first: int) -> tuple[int, ...]:
        """As many as before, from `first` or the nearest place after it."""
        assert self._ports
        self._ports.close()
        self._ports = Ports(self._host, len(self._ports.numbers), first)
        return self._ports.numbers

    @property
    def shift(self) -> NodeRun:
        if self._shift is None:
            raise ClusterError("the run has ended on this node.")
        return self._shift

    def _hear(self, told: dict[str, Any]) -> None:
        if shift := self._shift:
            shift.hear(told)
        if told["event"] == "gone":
            self._processes = None

    def prepare(self, gpus: tuple[str, ...] | None, archive: str | None) -> None:
        """`archive` names a build that another node made, and that was shipped here."""
        self.shift.prepare(gpus, self.blobs.folder(archive) / archive if archive else None)

    def start(self, replicas: Sequence[ReplicaPlan], attempt: int, probed: Sequence[str]) -> None:
        self.shift.start(replicas, attempt, probed)

    def stop(self, now: bool) -> None:
        self.shift.stop(now=now)

    def dump(self) -> None:
        self.shift.dump()

    def sweep(self) -> None:
        self.shift.sweep()

    def news(self, wait: float) -> NodeUpdate:
        assert self._latest
        return self._latest.outbox.take(wait)

    def pack_build(self, folder: str) -> None:
        (self.shift.folder / folder).mkdir(exist_ok=True)
        self.shift.builder.pack(self.shift.folder / folder / "build.tar")

    def sizes(self, folder: str) -> dict[str, int]:
        """Without the files that we were given and did not change: home may have newer ones."""
        root = self.shift.folder / folder
        found = transfer.sizes(root).items()
        return {
            path: size for path, size in found if self._given.get(root / path) != stamp(root / path)
        }

    def read(self, folder: str, spans: list[transfer.Span]) -> list[bytes]:
        return transfer.read(self.shift.folder / folder, spans)

    def write(self, folder: str, spans: list[transfer.Span], contents: list[bytes]) -> None:
        transfer.write(self.shift.folder / folder, spans, contents)
        for path in (self.shift.folder / folder / name for name, _, _ in spans):
            self._given[path] = stamp(path)

    def end(self, keep_spool: bool = False) -> None:
        if self._blobs:
            self._blobs.release()
        if self._shift:
            self._shift.end(keep_spool=keep_spool)
        if self._ports:
            self._ports.close()
        self._shift = self._ports = None

    def close(self) -> None:
        """Leave nothing behind, so that the actor can serve another job."""
        self.end(keep_spool=True)
        if self._processes:
            self._processes.close()
        self._processes = None


def _interface(address: str) -> str | None:
    if address == "127.0.0.1":
        return "lo"
    import psutil  # Ray ships it

    for name, entries in psutil.net_if_addrs().items():
        families = (socket.AF_INET, socket.AF_INET6)
        if any(entry.family in families and entry.address == address for entry in entries):
            return name
    return None
