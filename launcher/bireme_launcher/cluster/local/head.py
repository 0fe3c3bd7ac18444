"""Starting a Ray head that calls nobody and listens on loopback alone.

Ray has no public switch for that: its API server probes cloud metadata addresses even with usage
statistics off. So the head is started through Ray's private API.
"""

import os
from pathlib import Path

from bireme_launcher.cluster import ray_private
from bireme_launcher.cluster.hosts import GPU_TYPE
from bireme_launcher.cluster.local.machine import Machine

# Read when Ray is imported, and inherited by its daemons and workers.
ENVIRONMENT = {
    # Skips the route lookup toward a public DNS server, and puts every listener on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # Or an older Ray writes a worker's title over its variables, where we look for our mark.
    "SPT_NOENV": "1",
    # Replicas inherit both from the worker.
    "RAY_worker_niceness": "0",
    "RAY_worker_oom_score_adjustment": "0",
    # It would kill our actor in place of the replica that took the memory.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_worker_prestart": "1",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_num_workers_soft_limit": "1",
    # Ends the stand-ins for the agents when the raylet dies.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    # We watch the raylet ourselves, and a machine that swaps for a minute has not died.
    "RAY_health_check_failure_threshold": "1000000",
}


class Head:
    """Make it on the main thread: Ray's daemons die with the thread that started them."""

    def __init__(self, folder: Path, machine: Machine) -> None:
        token = folder / "token"
        token.touch(mode=0o600, exist_ok=False)
        token.write_text(os.urandom(32).hex())
        os.environ.update(ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(token))
        import ray

        self._node = ray_private.start_quiet_head(
            num_cpus=machine.cpus,
            num_gpus=len(machine.gpus),
            resources={GPU_TYPE + name: 1 for name in machine.gpu_types},
            memory=machine.memory,
            object_store_memory=80 << 20,
            # Ray opens its folder to everybody, so it gets one inside ours.
            temp_dir=str(folder / "ray"),
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
        )
        self.ray_version = ray.__version__
        self.address: str = self._node.gcs_address
        ray.init(self.address, log_to_driver=False, _node_ip_address="127.0.0.1")

    def dead_process(self) -> str | None:
        return next((name for name, _ in self._node.dead_processes()), None)
