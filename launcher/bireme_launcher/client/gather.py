"""Gathering a `Launch`: the secrets, folders and build inputs that a run takes from its caller."""

import dataclasses
import functools
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

from bireme_jobs.jobfile.env_file import file_variables, places_of_env_files, with_env_files
from bireme_jobs.spec import JobSpec, key_of, setups
from bireme_launcher.builds import inputs
from bireme_launcher.client.secrets import read_secrets
from bireme_launcher.cluster.backend import Backend
from bireme_launcher.node import startup
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.launch import (
    SHORTEST_SECRET,
    Folder,
    Launch,
    RunSpec,
)
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.workspace.folders import size_limit
from bireme_launcher.workspace.workdirs import lay_out

CACHE_LIMIT = "20Gi"


def gather(
    job: JobSpec,
    checkout: Checkout | None,
    environ: Mapping[str, str],
    backend: Backend,
    *,
    one_of_many: bool = False,
    sandbox: Sandbox | None = None,
) -> Launch:
    job = with_env_files(job, environ)
    secrets, caller = read_secrets(job, environ), backend.caller(environ)
    needed, workdirs = lay_out(job, checkout)
    admitted = tuple(_without_env_files(backend.workspace.admit(f), job) for f in needed)
    inherited = caller.environ if caller else None
    builds, warnings = {}, []
    for owner in setups(job):
        place = needed[workdirs[owner].folder], workdirs[owner].path
        builds[owner], unmatched = inputs.build_spec(
            job, owner, checkout, place, inherited, sandbox
        )
        key = ".".join(key_of(owner, "setup"))
        warnings += [f'{key}.inputs: "{pattern}" matches no file.' for pattern in unmatched]
    warnings += [
        f"The secret {name} is too short to be masked in logs."
        for name in job.secrets
        if any(0 < len(own.get(name, "").strip()) < SHORTEST_SECRET for own in secrets.values())
    ]
    spec = RunSpec(
        folders=admitted,
        workdirs=workdirs,
        support=_support(),
        commit=checkout.commit if checkout else None,
        builds=builds,
        secrets=secrets,
        file_variables={role: file_variables(job, role) for role in job.roles},
        caller=caller,
        takes_turns=one_of_many or checkout is not None,
        cache_limit=size_limit("BIREME_CACHE_LIMIT", CACHE_LIMIT),
        sandbox=sandbox,
    )
    job = dataclasses.replace(job, env_file_values={})
    return Launch(job, spec, backend.workspace, tuple(warnings))


def _without_env_files(folder: Folder, job: JobSpec) -> Folder:
    """A node keeps what is shipped to it long after the run."""
    if not folder.shipped:
        return folder
    root = os.path.realpath(folder.path)
    private = {os.path.relpath(path, root) for path in places_of_env_files(job)}
    files = {path: token for path, token in (folder.files or {}).items() if path not in private}
    return dataclasses.replace(folder, files=files)


@functools.cache
def _support() -> dict[str, bytes]:
    worker = importlib.util.find_spec("bireme_worker")
    assert worker and worker.origin
    package = Path(worker.origin).parent
    files = {str(p.relative_to(package.parent)): p.read_bytes() for p in package.rglob("*.py")}
    return files | {p.name: p.read_bytes() for p in Path(startup.__path__[0]).glob("[!_]*.py")}
