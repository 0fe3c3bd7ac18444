"""What the head can see of the cluster's autoscaler.

Ray has no call for the node types. They are in the file that the autoscaler's process was started
with. KubeRay's runs in another container and has no file, so only its reports are seen.
"""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from bireme_jobs.plan import Autoscaler, Node, NodeType
from bireme_jobs.wording import shorten
from bireme_launcher.cluster import ray_private
from bireme_launcher.cluster.hosts import amounts_in, gpu_types_in

# The first autoscaler remembers a failed launch for half an hour.
_RECENT = 60


def find(gcs_address: str, head: Node | None, alive: int) -> Autoscaler | None:
    """`head` is None if jobs do not run there, and `alive` counts every node."""
    config = _config_path(gcs_address)
    # A cluster of fixed size has the same process, with no file, for the sake of `ray status`.
    if config == "":
        return None
    if (state := ray_private.autoscaler_v2_state()).last_seen_cluster_resource_state_version:
        doing = _second(state)
    elif status := ray_private.autoscaler_v1_status():
        doing = first(status, alive)
    elif config:
        doing = Autoscaler()
    else:
        return None
    # It may have been moved or be half written, and the autoscaler goes on with what it had read.
    with contextlib.suppress(OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        if config:
            return configured(doing, yaml.safe_load(Path(config).read_bytes()), head)
    return doing


def _config_path(gcs_address: str) -> str | None:
    """None if no autoscaler's process is in sight, and empty if it has no file."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if f"--gcs-address={gcs_address}" in words and any(map(_is_monitor, words)):
                given = dict(word.partition("=")[::2] for word in words).get("--autoscaling-config")
                return os.path.join(f"/proc/{pid}/cwd", os.path.expanduser(given)) if given else ""
    return None


def _is_monitor(word: str) -> bool:
    return word.endswith(("autoscaler/_private/monitor.py", "autoscaler/v2/monitor.py"))


def configured(doing: Autoscaler, config: Mapping[str, Any], head: Node | None) -> Autoscaler:
    most, types = int(config["max_workers"]), []
    for name, kind in config["available_node_types"].items():
        named = kind.get("resources") or {}
        limit = kind.get("max_workers", 0 if name == config["head_node_type"] else most)
        if limit and not named:
            return doing  # the autoscaler learns what such a node has by seeing one
        if limit:
            types.append(NodeType(name, amounts_in(named), gpu_types_in(named), limit))
    if head:
        types.append(NodeType("head", head.total, head.gpu_types, 1))
    return replace(doing, node_types=tuple(types), most=most + bool(head))


def first(status: Mapping[str, Any], alive: int) -> Autoscaler:
    report = status.get("autoscaler_report") or {}
    # A pod counts as pending only until it runs, which is before its Ray has joined.
    unjoined = len(report.get("node_type_mapping") or ()) - alive
    launches = sum(report.get("pending_launches", {}).values())
    records = report.get("node_availability_summary", {}).get("node_availabilities", {})
    failures = [
        (record["last_checked_timestamp"], name, why["description"] or why["category"])
        for name, record in records.items()
        if (why := record["unavailable_node_information"])
    ]
    return Autoscaler(
        round=status["time"],
        starting=launches + max(len(report.get("pending_nodes", ())), unjoined),
        failure=_latest(failures),
    )


def _second(state: Any) -> Autoscaler:
    launches = sum(request.count for request in state.pending_instance_requests)
    failed = state.failed_instance_requests
    return Autoscaler(
        round=state.last_seen_cluster_resource_state_version,
        starting=launches + len(state.pending_instances),
        failure=_latest([(f.failed_ts, f.ray_node_type_name, f.reason) for f in failed]),
        # The details are "ID:STRATEGY|STATE".
        declined=tuple(
            g.details.partition(":")[0] for g in state.infeasible_gang_resource_requests
        ),
    )


def _latest(failures: Sequence[tuple[float, str, str]]) -> str | None:
    when, node_type, why = max(failures, default=(0, "", ""))
    recent = time.time() - when < _RECENT
    why = " ".join(why.split()) or "the head's monitor.log says why"
    return shorten(f"{node_type}: {why}", 300) if recent else None
