"""The plan that a run would carry out, made without reserving anything."""

import contextlib
import os

from bireme_jobs.plan import Grant, Node, Plan
from bireme_jobs.scheduling import packing, planning
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.cluster.local import lifecycle
from bireme_launcher.cluster.local.machine import Machine, Settings
from bireme_launcher.node.ports import FIRST


def preview(job: JobSpec, launcher: Launcher) -> Plan:
    """Hosts, ports and GPU numbers are examples: the real ones are handed out at the start."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") if launcher.local else None
    nodes = _local_nodes(visible) if launcher.local else list(launcher.nodes())
    bundles = packing.pack(job, nodes, wait_for_nodes=launcher.wait_for_nodes)
    grants = []
    for number, bundle in enumerate(bundles):
        count = -int(-bundle.amounts.gpus // 1)
        gpus = visible.split(",")[:count] if visible else map(str, range(count))
        ports = range(FIRST, FIRST + planning.ports_needed(job, bundle))
        host, interface = ("127.0.0.1", "lo") if launcher.local else (f"node-{number}", None)
        cores = max(int(node.total.cpus) for node in nodes)
        grants.append(Grant(host, interface, tuple(gpus), tuple(ports), cores))
    return planning.make_plan(job, bundles, grants, keep_callers_gpus=launcher.local)


def _local_nodes(visible: str | None) -> list[Node]:
    if (running := lifecycle.find()) and running.current:
        with contextlib.closing(running.gateway):
            return list(running.gateway.nodes(visible))
    if running:
        running.gateway.close()
    declared = [running.hello["cpus"], running.hello["gpus"]] if running else [None, None]
    return [Machine.measure(Settings(declared[0], declared[1], visible_gpus=visible)).node(visible)]
