"""The Ray actor that serves a job on one node, for one run after another."""

import math
import os
import platform
from collections.abc import Sequence
from typing import Any

from bireme_jobs.plan import Grant
from bireme_launcher.node import cgroup, environment, gpu_usage, network
from bireme_launcher.node.node_run import NodeRun
from bireme_launcher.node.ports import Ports
from bireme_launcher.node.processes import Processes
from bireme_launcher.protocol import node as calls
from bireme_launcher.protocol.calls import Service
from bireme_launcher.result import Host


class Agent(Service):
    def __init__(
        self, gpus: tuple[str, ...], host: str, ray: str, lease: float | None, node: int = 0
    ) -> None:
        """With a `lease`, the replicas die unless it is renewed within that many seconds.

        `node` is its place among the job's nodes.
        """
        self._node = node
        # Ray's order varies from run to run. Numbers come by value, then UUIDs as text.
        self._gpus = tuple(
            sorted(gpus, key=lambda gpu: (int(gpu) if gpu.isdecimal() else math.inf, gpu))
        )
        self._host, self._ray, self._lease = host, ray, lease
        self._processes: Processes | None = None
        self._ports: Ports | None = None
        self._run: NodeRun | None = None
        self._latest: NodeRun | None = None

    def parts(self) -> Sequence[Service]:
        """These answer only between `Begin` and `End`."""
        return (run, run.blobs, run.files) if (run := self._run) else ()

    @calls.UseGpus.handler
    def _use_gpus(self, call: calls.UseGpus) -> None:
        """Not sorted: they are in the order of the caller's CUDA_VISIBLE_DEVICES."""
        self._gpus = call.gpus

    @calls.RenewLease.handler
    def _renew_lease(self, call: calls.RenewLease) -> None:
        if processes := self._processes:
            processes.lease(call.seconds)

    @calls.Begin.handler
    def _begin(self, call: calls.Begin) -> tuple[Grant, Host, str]:
        caller = call.spec.caller or environment.raylet_as_caller()
        if self._processes is None:
            self._processes = Processes(caller.attributes, self._hear)
            if self._lease:  # the next renewal may never come
                self._processes.lease(self._lease)
        self._ports = Ports(self._host, call.ports[self._node])
        self._run = self._latest = NodeRun(self._node, call, caller, self._processes)
        cores = len(caller.attributes.cores)
        interface, usable = network.interface_of(self._host), cgroup.usable_cores(cores)
        grant = Grant(self._host, interface, self._gpus, self._ports.numbers, usable)
        host = Host(
            host=self._host,
            platform=platform.platform(),
            cpus=cores,
            memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            python=platform.python_version(),
            ray=self._ray,
            gpus=tuple(device.name for device in gpu_usage.devices()),
            driver=gpu_usage.driver_version(),
        )
        return grant, host, str(self._run.folder)

    @calls.MovePorts.handler
    def _move_ports(self, call: calls.MovePorts) -> tuple[int, ...]:
        assert self._ports
        self._ports.close()
        self._ports = Ports(self._host, len(self._ports.numbers), call.first)
        return self._ports.numbers

    @calls.Poll.handler
    def _poll(self, call: calls.Poll) -> calls.NodeUpdate:
        assert self._latest
        return self._latest.outbox.take(call.seconds)

    def _hear(self, told: dict[str, Any]) -> None:
        if run := self._run:
            run.hear(told)
        if told["event"] == "gone":
            self._processes = None

    @calls.End.handler
    def _end(self, call: calls.End) -> None:
        self._end_run(keep_spool=call.keep_output)

    def _end_run(self, *, keep_spool: bool) -> None:
        if self._run:
            self._run.end(keep_spool=keep_spool)
        if self._ports:
            self._ports.close()
        self._run = self._ports = None

    @calls.Close.handler
    def _close(self, call: calls.Close) -> None:
        self._end_run(keep_spool=True)  # with no `End`, its output may not be home
        if self._processes:
            self._processes.close()
        self._processes = None
