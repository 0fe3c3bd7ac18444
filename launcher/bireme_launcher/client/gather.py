"""Gathering a `Launch`: the secrets, folders and build inputs that a run takes from its caller."""

import functools
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.plain import to_plain
from bireme_jobs.spec import JobSpec
from bireme_launcher.builds import inputs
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

CACHE_LIMIT = "20Gi"
# A shorter secret can stand in a job file by chance.
_TELLING_SECRET = 8


def gather(
    job: JobSpec,
    checkout: Checkout | None,
    environ: Mapping[str, str],
    backend: Backend,
    *,
    one_of_many: bool = False,
    sandbox: Sandbox | None = None,
) -> Launch:
    secrets, caller = read_secrets(job, environ), backend.caller(environ)
    within = inputs.subfolder(job, checkout) if checkout else None
    needed = [Folder(checkout.root, checkout.project, checkout.files)] if checkout else []
    if within is None:
        if not os.path.isdir(job.workdir):
            raise InputError(f"the job's working folder, {job.workdir}, does not exist.")
        needed.append(Folder(job.workdir, f"{os.uname().nodename}:{job.workdir}"))
    admitted = tuple(map(backend.workspace.admit, needed))
    inherited = caller.environ if caller else None
    build, unmatched = inputs.build_spec(job, checkout, inherited, sandbox)
    warnings = [f'setup.inputs: "{pattern}" matches no file.' for pattern in unmatched]
    warnings += [
        f"The secret {name} is too short to be masked in logs."
        for name, value in secrets.items()
        if 0 < len(value.strip()) < SHORTEST_SECRET
    ]
    spec = RunSpec(
        folders=admitted,
        workdir=within or ".",
        support=_support(),
        commit=checkout.commit if checkout else None,
        build=build,
        secrets=secrets,
        caller=caller,
        takes_turns=one_of_many or checkout is not None,
        cache_limit=size_limit("BIREME_CACHE_LIMIT", CACHE_LIMIT),
        sandbox=sandbox,
    )
    return Launch(job, spec, backend.workspace, tuple(warnings))


def read_secrets(job: JobSpec, environ: Mapping[str, str]) -> dict[str, str]:
    if missing := [name for name in job.secrets if name not in environ]:
        raise InputError(
            f"the job's secrets include {', '.join(missing)}, which your environment lacks.",
            f"Run: export {missing[0]}=...",
        )
    stored = list(_strings(to_plain(job))) if job.secrets else []
    for name in job.secrets:
        if len(environ[name]) >= _TELLING_SECRET and any(environ[name] in s for s in stored):
            raise InputError(
                f"the value of the secret {name} is written in the job, and would be stored.",
                f"Write ${name} in a command, in single quotes if it is given to --set.",
            )
    return {name: environ[name] for name in job.secrets}


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _strings(item)]
    return [value] if isinstance(value, str) else []


@functools.cache
def _support() -> dict[str, bytes]:
    worker = importlib.util.find_spec("bireme_worker")
    assert worker and worker.origin
    package = Path(worker.origin).parent
    files = {str(p.relative_to(package.parent)): p.read_bytes() for p in package.rglob("*.py")}
    return files | {p.name: p.read_bytes() for p in Path(startup.__path__[0]).glob("[!_]*.py")}
