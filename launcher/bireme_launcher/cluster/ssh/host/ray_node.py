"""Starting Ray on a host, and asking the head who has joined."""

import fcntl
import http.client
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from bireme_launcher.cluster import ray_private
from bireme_launcher.cluster.ssh.host.install import virtualenv
from bireme_launcher.cluster.ssh.host.processes import Starter
from bireme_launcher.cluster.ssh.host.survey import free_port

LOG = "start.log"
_LABEL = "bireme-node"
# Below the ports of replicas, of another Ray's workers, and of outgoing connections.
_FIRST_PORT = 6700
_LISTENERS = (
    "dashboard-agent-listen",
    "dashboard-agent-grpc",
    "runtime-env-agent",
    "metrics-export",
    "ray-client-server",
)
_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # The head reports once even so.
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # The nodes' exporters answer without a token.
    "RAY_enable_metrics_collection": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    # Replicas inherit both from the worker.
    "RAY_worker_niceness": "0",
    "RAY_worker_oom_score_adjustment": "0",
    # It would kill our actor in place of the replica that took the memory.
    "RAY_memory_monitor_refresh_ms": "0",
    # A first start compiles Ray, perhaps on a network disk. `up` has a limit of its own.
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "600",
    "RAY_agent_register_timeout_ms": "600000",
}
# They belong to another Ray of the user's, or to this ssh connection.
_DROPPED = ("RAY_ADDRESS", "RAY_AUTH_", "RAY_API_SERVER_ADDRESS", "RAY_REDIS_", "SSH_")
_BOOT = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import main; main()"


@dataclass(frozen=True)
class Start:
    folder: str
    ip: str
    python: str
    # The user named that Python, so replicas get it too.
    chosen: bool
    ray: str
    token: str = field(repr=False)
    head_ip: str
    gcs_port: int
    # Only for the head.
    dashboard_port: int | None
    cpus: int | None
    gpus: int | None


@dataclass(frozen=True)
class Member:
    # Ours. An IP will not do: Ray counts a node that was killed as alive for a while.
    node: str
    cpus: float
    gpus: float


def start(starter: Starter, order: Start, code: str) -> "subprocess.Popen[bytes]":
    folder = Path(order.folder)
    folder.mkdir(mode=0o700)
    (folder / "token").touch(mode=0o600)
    (folder / "token").write_text(order.token)
    shutil.copy(code, folder / "code.zip")
    python = virtualenv(order.python, order.ray) / "bin" / "python"
    env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    env.update(_ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(folder / "token"))
    env["PATH"] = _path(order, folder / "bin")
    command = [str(python), "-Iu", "-c", _BOOT, str(folder / "code.zip"), order.ip]
    return starter.start([*command, *_options(order, starter.node)], folder / LOG, env)


def _path(order: Start, links: Path) -> str:
    """A replica's `python` has the user's packages, which our virtualenv has not."""
    links.mkdir()
    if not order.chosen:
        (links / "python").symlink_to(shutil.which("python3") or order.python)
        return os.pathsep.join([*os.get_exec_path(), str(links)])
    for name in ("python", "python3"):
        (links / name).symlink_to(order.python)
    # A virtualenv or conda environment is used as if it were active.
    plain = Path(order.python).with_name("python")
    first = plain.parent if plain.exists() and plain.samefile(order.python) else links
    return os.pathsep.join([str(first), *os.get_exec_path()])


def _options(order: Start, node: str) -> list[str]:
    options = {
        "temp-dir": f"{order.folder}/ray",
        # Ray would take 30% of the memory, and we pass only small pieces through it.
        "object-store-memory": 256 << 20,
        "labels": f"{_LABEL}={node}",
        "num-cpus": order.cpus,
        "num-gpus": order.gpus,
        # Any that are free, since another Ray may have the usual ones.
        "min-worker-port": 0,
        "max-worker-port": 0,
    }
    # An agent that is left to choose its port has only 15 s to start and report it.
    port = _FIRST_PORT
    for name in _LISTENERS:
        options[f"{name}-port"] = port = free_port(port + 1, [order.gcs_port])
    if order.dashboard_port is None:
        role = [f"--address={order.head_ip}:{order.gcs_port}"]
    else:
        role = ["--head", f"--port={order.gcs_port}", "--no-monitor"]
        role += ["--include-dashboard=true", "--dashboard-host=0.0.0.0"]
        role += [f"--dashboard-port={order.dashboard_port}"]
    return ["--block", *role, *(f"--{k}={v}" for k, v in options.items() if v is not None)]


def members(dashboard_port: int, token: str) -> tuple[Member, ...]:
    """The nodes that are alive; none while the dashboard does not answer."""
    connection = http.client.HTTPConnection("127.0.0.1", dashboard_port, timeout=30)
    try:
        headers = {"Authorization": f"Bearer {token}"}
        connection.request("GET", "/api/v0/nodes?limit=10000", headers=headers)
        nodes = json.load(connection.getresponse())["data"]["result"]["result"]
    except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
        return ()
    finally:
        connection.close()
    return tuple(
        Member(
            node["labels"].get(_LABEL, ""),
            *(node["resources_total"].get(name, 0) for name in ("CPU", "GPU")),
        )
        for node in nodes
        if node["state"] == "ALIVE"
    )


def main() -> None:
    """This runs in the virtualenv, for as long as the node does."""
    code, ip, *options = sys.argv[1:]
    folder = Path(code).parent
    # systemd's cleaner of old temporary files leaves a locked folder alone.
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    ray_private.start_quiet_node(ip, folder, options)
