"""The plan that a run would carry out, made without reserving anything."""

import os

from bireme_jobs.plan import Autoscaler, Grant, Plan
from bireme_jobs.scheduling import packing, planning
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.node.ports import FIRST
from bireme_launcher.protocol.cluster import LOOPBACK, FindAutoscaler


def autoscaler_of(launcher: Launcher) -> Autoscaler | None:
    """It does not start the local cluster, which has none."""
    return launcher.backend.cluster().ask(FindAutoscaler()) if launcher.address else None


def preview(job: JobSpec, launcher: Launcher) -> Plan:
    """Hosts, ports and GPU numbers are examples: the real ones are handed out at the start."""
    caller = launcher.backend.caller(os.environ)
    visible = caller.environ.get("CUDA_VISIBLE_DEVICES") if caller else None
    nodes = launcher.backend.preview_nodes(visible)
    bundles = packing.on_live_nodes(job, nodes) or packing.pack(
        job, nodes, wait_for_nodes=launcher.wait_for_nodes, autoscaler=autoscaler_of(launcher)
    )
    grants = []
    for number, bundle in enumerate(bundles):
        count = -int(-bundle.amounts.gpus // 1)
        gpus = visible.split(",")[:count] if visible else map(str, range(count))
        ports = range(FIRST, FIRST + planning.ports_needed(job, bundle))
        host, interface = (LOOPBACK, "lo") if caller else (f"node-{number}", None)
        cores = max((int(node.total.cpus) for node in nodes), default=1)
        grants.append(Grant(host, interface, tuple(gpus), tuple(ports), cores))
    return planning.make_plan(job, bundles, grants, keep_callers_gpus=caller is not None)
