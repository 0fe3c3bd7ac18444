"""All that a run takes from its caller, gathered before anything starts."""

import functools
import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.plain import to_plain
from bireme_jobs.spec import JobSpec
from bireme_jobs.units import parse_size
from bireme_launcher.builds import inputs
from bireme_launcher.node import startup
from bireme_launcher.node.environment import SHORTEST_SECRET
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.launch import Caller, Folder, ProcessAttributes, RunSpec
from bireme_launcher.store.entry import home
from bireme_launcher.workspace import folders

CACHE_LIMIT = "20Gi"
SHIP_LIMIT = "1Gi"
# A shorter secret can stand in a job file by chance.
_TELLING_SECRET = 8


@dataclass(frozen=True)
class Launch:
    job: JobSpec
    order: RunSpec
    warnings: tuple[str, ...] = ()
    visible_gpus: str | None = None
    # By project, where a detached controller keeps the files that it is to ship.
    relayed: Mapping[str, str] = field(default_factory=dict)


def gather(
    job: JobSpec,
    checkout: Checkout | None,
    environ: Mapping[str, str],
    *,
    local: bool,
    one_of_many: bool = False,
) -> Launch:
    secrets = read_secrets(job, environ)
    within = inputs.subfolder(job, checkout) if checkout else None
    needed = []
    if checkout:
        folder = Folder(checkout.root, checkout.project, checkout.files)
        needed.append(folder if local else _shipped(folder, list(checkout.files)))
    if within is None:
        if not os.path.isdir(job.workdir):
            raise InputError(f"the job's working folder, {job.workdir}, does not exist.")
        folder = Folder(job.workdir, f"{os.uname().nodename}:{job.workdir}")
        needed.append(folder if local else _shipped(folder, folders.listed(Path(job.workdir))))
    build, unmatched = inputs.build_spec(job, checkout, environ if local else None)
    warnings = [f'setup.inputs: "{pattern}" matches no file.' for pattern in unmatched]
    warnings += [
        f"The secret {name} is too short to be masked in logs."
        for name, value in secrets.items()
        if 0 < len(value.strip()) < SHORTEST_SECRET
    ]
    order = RunSpec(
        folders=tuple(needed),
        workdir=within or ".",
        support=_support(),
        commit=checkout.commit if checkout else None,
        build=build,
        secrets=secrets,
        caller=Caller(dict(environ), ProcessAttributes.of(os.getpid()), str(home() / "cache"))
        if local
        else None,
        takes_turns=one_of_many or checkout is not None,
        cache_limit=_size("BIREME_CACHE_LIMIT", CACHE_LIMIT),
    )
    return Launch(
        job, order, tuple(warnings), environ.get("CUDA_VISIBLE_DEVICES") if local else None
    )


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


def _shipped(folder: Folder, paths: list[str]) -> Folder:
    folders.check_size(Path(folder.path), paths, _size("BIREME_SHIP_LIMIT", SHIP_LIMIT))
    return Folder(folder.path, folder.project, folders.describe(Path(folder.path), paths), True)


def _size(variable: str, default: str) -> int:
    try:
        return parse_size(os.environ.get(variable) or default)
    except InputError as error:
        raise InputError(f"{variable}: {error.message}", error.hint) from error


@functools.cache
def _support() -> dict[str, bytes]:
    worker = importlib.util.find_spec("bireme_worker")
    assert worker and worker.origin
    package = Path(worker.origin).parent
    files = {str(p.relative_to(package.parent)): p.read_bytes() for p in package.rglob("*.py")}
    return files | {p.name: p.read_bytes() for p in Path(startup.__path__[0]).glob("[!_]*.py")}
