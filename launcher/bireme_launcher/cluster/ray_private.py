"""All that we need of Ray's private API, which changes from one version to the next.

Importing this module does not import Ray.
"""

import sys
from pathlib import Path
from typing import Any

# The raylet insists on two agents, for metrics and runtime environments. We need neither, and
# they are two thirds of Ray's start-up time.
_STAND_IN = '/bin/sh -c "exec cat"'
_FLAGS = {
    "--dashboard_agent_command": _STAND_IN,
    "--runtime_env_agent_command": _STAND_IN,
    "--num_prestart_python_workers": "1",
}


def free_resources() -> dict[str, dict[str, float]]:
    """What is not in use, by node id."""
    from ray._private.state import state

    free: dict[str, dict[str, float]] = state.available_resources_per_node()
    return free


def raylet_sockets(address: str) -> list[str]:
    """The path of each node's socket, on that node. It needs no `ray.init`."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    nodes = GcsClient(address).get_all_node_info(timeout=10).values()
    return [node.raylet_socket_name for node in nodes]


def read_upload(uri: str) -> bytes | None:
    """What the Jobs API was sent as a package."""
    from ray.experimental import internal_kv

    data: bytes | None = internal_kv._internal_kv_get(uri)
    return data


def delete_upload(uri: str) -> None:
    from ray.experimental import internal_kv

    internal_kv._internal_kv_del(uri)


def lend_pynvml() -> None:
    """Let `import pynvml` fall back on Ray's copy: others' nodes may have nothing but Ray."""
    import ray

    if (vendored := str(Path(ray.__file__).with_name("_private") / "thirdparty")) not in sys.path:
        sys.path.append(vendored)


def start_quiet_head(**parameters: Any) -> Any:
    """Ray's `Node`, started with no API server and no agents."""
    from ray._private.parameter import RayParams

    return _quiet_node()(
        RayParams(**parameters), head=True, shutdown_at_exit=False, spawn_reaper=True
    )


def _quiet_node() -> Any:
    from ray import _raylet
    from ray._private import node, services

    start_process = services.start_ray_process

    def start_without_agents(command: list[str], *arguments: Any, **options: Any) -> Any:
        flags = [(word, word.partition("=")[0]) for word in command]
        command = [f"{flag}={_FLAGS[flag]}" if flag in _FLAGS else word for word, flag in flags]
        return start_process(command, *arguments, **options)

    services.start_ray_process = start_without_agents

    class QuietNode(node.Node):
        def start_api_server(self, *arguments: Any, **options: Any) -> None:
            pass

        def start_raylet(self, *arguments: Any, **options: Any) -> None:
            # The raylet waits for the agent to write these; -1 is Ray's own "there is none".
            raylet: Any = _raylet
            for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
                port = getattr(raylet, f"{name}_PORT_NAME")
                raylet.persist_port(self._session_dir, self._node_id, port, -1)
            super().start_raylet(*arguments, **options)

    return QuietNode
