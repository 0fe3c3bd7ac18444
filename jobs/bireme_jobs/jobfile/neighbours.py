"""What other tools call our keys: Kubernetes, Compose, SkyPilot, Slurm, Ray, TorchX, torchrun."""

_THEIRS = {
    "name": "job_name",
    "roles": "services tasks jobs replica_specs containers",
    "framework": "backend",
    "workdir": "working_dir working_directory work_dir cwd chdir",
    "setup": "build install before_script setup_commands pip runtime_env",
    "env": "envs environment env_vars variables environment_variables",
    "env_file": "env_files dotenv env_from environment_file",
    "match": "pattern regex regexp expression",
    "origin": "class fault",
    "harmless": "ignore benign",
    "failure_patterns": "patterns error_patterns",
    "secrets": "secret",
    "timeout": "time time_limit timeout_minutes timeout_min active_deadline_seconds walltime",
    "max_time": "timeout time_limit",
    "stall_timeout": "idle_timeout no_output_timeout",
    "stop_grace": "stop_grace_period termination_grace_period_seconds grace_period",
    "max_restarts": "restarts restart retries retry max_retries backoff_limit max_failures",
    "command": "run cmd entrypoint entry_point script commands args exec",
    "replicas": "num_replicas num_nodes nnodes nodes count instances num_workers workers scale "
    "ntasks nproc nproc_per_node parallelism world_size",
    "resources": "resource requests limits",
    "cpus": "cpu num_cpus cores cpus_per_task",
    "gpus": "gpu num_gpus accelerators nvidia.com/gpu gres gpus_per_task",
    "gpu_type": "accelerator_type accelerator gpu_model",
    "memory": "mem ram mem_limit memMB mem_gb",
    "custom": "custom_resources tpu tpus",
    "depends_on": "needs after requires depends dependencies",
    "ready": "readiness_probe healthcheck",
    "service": "daemon",
    "placement": "device_map devices device parallel_nn",
    "staleness": "async a_sync max_staleness",
    "inputs": "sources files",
    "metrics": "metric_definitions",
}


def _index() -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for ours, theirs in _THEIRS.items():
        for name in (ours, *theirs.split()):
            index.setdefault(name.lower().replace("_", ""), []).append(ours)
    return index


# Their key, in lower case and without underscores, to the keys of ours that it may mean.
NEIGHBOURS = _index()
