"""All that we need of Ray's private API, which changes from one version to the next.

Importing this module does not import Ray.
"""

import contextlib
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster import ray_versions

# The raylet insists on two agents, for metrics and runtime environments. We need neither, and
# they are two thirds of Ray's start-up time.
_STAND_INS = dict.fromkeys(
    ("--dashboard_agent_command", "--runtime_env_agent_command"), '/bin/sh -c "exec cat"'
)


def _changed(what: str) -> ClusterError:
    import ray

    return ray_versions.unsupported(ray.__version__, what)


@contextlib.contextmanager
def _private() -> Iterator[None]:
    """These errors are how a name that has moved, or a changed signature, shows."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise _changed(str(error)) from error


@_private()
def free_resources() -> dict[str, dict[str, float]]:
    """What is not in use, by node id."""
    from ray._private.state import state

    free: dict[str, dict[str, float]] = state.available_resources_per_node()
    return free


@_private()
def raylet_sockets(address: str) -> list[str]:
    """The path of each node's socket, on that node. It needs no `ray.init`."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    nodes = GcsClient(address).get_all_node_info(timeout=10).values()
    if not any(isinstance(node, dict) for node in nodes):
        return [node.raylet_socket_name for node in nodes]
    # Older Rays leave the socket out of that answer.
    from ray._private import services, state

    tables = state.GlobalState()
    tables._initialize_global_state(services._get_gcs_client_options(address))
    sockets = [node["RayletSocketName"] for node in tables.node_table()]
    tables.disconnect()
    return sockets


@_private()
def read_upload(uri: str) -> bytes | None:
    """What the Jobs API was sent as a package."""
    from ray.experimental import internal_kv

    data: bytes | None = internal_kv._internal_kv_get(uri)
    return data


@_private()
def delete_upload(uri: str) -> None:
    from ray.experimental import internal_kv

    internal_kv._internal_kv_del(uri)


@_private()
def autoscaler_v1_status() -> dict[str, Any] | None:
    """What `ray status` shows, if the first autoscaler has reported."""
    from ray.experimental import internal_kv

    status = internal_kv._internal_kv_get("__autoscaling_status")
    return json.loads(status) if status else None


@_private()
def autoscaler_v2_state() -> Any:
    """An `AutoscalingState` message, which is empty unless the second autoscaler has reported."""
    from ray._private.worker import global_worker
    from ray.core.generated import autoscaler_pb2

    worker: Any = global_worker
    messages: Any = autoscaler_pb2
    reply = worker.gcs_client.get_cluster_status(timeout_s=30)
    return messages.GetClusterStatusReply.FromString(reply).autoscaling_state


def lend_pynvml() -> None:
    """Let `import pynvml` fall back on Ray's copy: others' nodes may have nothing but Ray."""
    import ray

    if (vendored := str(Path(ray.__file__).with_name("_private") / "thirdparty")) not in sys.path:
        sys.path.append(vendored)


@_private()
def start_quiet_head(**parameters: Any) -> Any:
    """Ray's `Node` on loopback, with no API server and no agents.

    A Ray that would start anything else is stopped before it does.
    """
    from ray import _raylet
    from ray._private import node, ray_constants, services
    from ray._private.parameter import RayParams

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise _changed("it cannot be kept to loopback")
    services.start_ray_process = _without_agents(services.start_ray_process)
    raylet: Any = _raylet
    # Since 2.54 each process picks its own port, and writes it to a file.
    ports_in_files = hasattr(raylet, "persist_port")
    if not ports_in_files:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            parameters["gcs_server_port"] = probe.getsockname()[1]

    class QuietNode(node.Node):
        # Ray's own tries ports out on every interface.
        def _get_unused_port(self, *arguments: Any) -> int:
            return _dead_port()

        def start_api_server(self, *arguments: Any, **options: Any) -> None:
            pass

        def start_raylet(self, *arguments: Any, **options: Any) -> None:
            if ports_in_files:
                # The raylet waits for the agent to write these; -1 is Ray's own "there is none".
                for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
                    port = getattr(raylet, f"{name}_PORT_NAME")
                    raylet.persist_port(self._session_dir, self._node_id, port, -1)
            super().start_raylet(*arguments, **options)

    told = RayParams(node_ip_address="127.0.0.1", runtime_env_agent_port=_dead_port(), **parameters)
    return QuietNode(told, head=True, shutdown_at_exit=False, spawn_reaper=True)


def _dead_port() -> int:
    """Bound for good and never listening, so that an agent's port cannot become somebody else's."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port: int = held.getsockname()[1]
        held.detach()
    return port


def _without_agents(start_process: Callable[..., Any]) -> Callable[..., Any]:
    def start(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type not in ("gcs_server", "raylet", "reaper"):
            raise _changed(f"it would start its {process_type}, which may call other machines")
        flags = [word.partition("=")[0] for word in command]
        agents = {flag for flag in flags if "agent_command" in flag}
        if process_type == "raylet" and agents != _STAND_INS.keys():
            raise _changed("its raylet would start agents, which may call other machines")
        ours = {**_STAND_INS, "--num_prestart_python_workers": "1"}
        pairs = zip(command, flags, strict=True)
        command = [f"{flag}={ours[flag]}" if flag in ours else word for word, flag in pairs]
        return start_process(command, process_type, *arguments, **options)

    return start


@_private()
def start_quiet_node(address: str, home: Path, options: list[str]) -> None:
    """`ray start` at this address, calling nobody. Its dashboard takes `home` for the user's."""
    # Keeps Ray's other processes from finding their address by a route toward a public server.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray._private import ray_constants, services
    from ray.scripts import scripts

    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda *_, **__: address  # type: ignore[attr-defined]
    # With this file, the dashboard takes the cloud to be known and probes no metadata address.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    start_process = services.start_ray_process

    def start(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            options["env_updates"] = {"HOME": str(home)}
        return start_process(command, process_type, *arguments, **options)

    services.start_ray_process = start
    scripts.cli(["start", f"--node-ip-address={address}", *options])
