"""Reading a job, from a file or from Python's own values."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.build import build
from bireme_jobs.jobfile.checks import faults
from bireme_jobs.jobfile.document import to_document
from bireme_jobs.jobfile.env_file import with_env_files
from bireme_jobs.jobfile.overrides import apply
from bireme_jobs.jobfile.source import read_text
from bireme_jobs.jobfile.tree import Value, from_python
from bireme_jobs.spec import JobSpec, key_of, workdirs
from bireme_jobs.wording import shorten


def load(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> JobSpec:
    """Read and check a job file. Each override is "KEY=VALUE", as given to `--set`."""
    # Imported here so that the rest of this module works on a node that has no PyYAML.
    from bireme_jobs.jobfile.syntax import parse

    file = Path(path)
    label = shorten(os.fspath(path), 300)
    root = parse(read_text(os.fspath(path)), lambda line: f"{label}:{line}")
    if root.null:
        raise InputError(f"{label}: the file is empty.", "`bireme init` writes a first job.")
    base = os.path.realpath(file.parent)
    # A pipe has no folder that commands could run in.
    piped = not file.is_file()
    root = apply(root, overrides)
    job = _checked(root, os.getcwd() if piped else base, "job" if piped else file.stem)
    _check_workdirs(root, job)
    origin = None if piped else os.path.join(base, file.name)
    return replace(with_env_files(job, os.environ), file=origin, overrides=tuple(overrides))


def from_document(doc: Mapping[str, object], base: Path) -> JobSpec:
    """Check a job that has the form of a job file. Its paths are relative to `base`."""
    root = from_python(doc, "job")
    job = _checked(root, os.path.abspath(base), "job")
    _check_workdirs(root, job)
    return with_env_files(job, os.environ)


def with_overrides(job: JobSpec, overrides: Sequence[str]) -> JobSpec:
    """The job with more keys set. Its file is not read again, and need not exist any more."""
    if not overrides:
        return job
    root = apply(from_python(to_document(job), job.file or job.name), overrides)
    if job.file:
        changed = _checked(root, os.path.dirname(job.file), Path(job.file).stem)
    else:
        changed = _checked(root, job.workdir, "job")
    _check_workdirs(root, changed, known=workdirs(job).values())
    return replace(
        changed,
        file=job.file,
        overrides=(*job.overrides, *overrides),
        env_file_values=job.env_file_values,
    )


def _checked(root: Value, base: str, name: str) -> JobSpec:
    job = build(root, base, name)
    for fault in faults(job):
        # Of the keys that disagree, one that was just set is the likeliest cause.
        values = [root.nearest(path) for path in (fault.path, *fault.also)]
        blamed = next((v for v in values if v.where.startswith("--set ")), values[0])
        raise blamed.error(fault.path, fault.message, fault.hint)
    return job


def _check_workdirs(root: Value, job: JobSpec, known: Collection[str] = ()) -> None:
    for owner, folder in workdirs(job).items():
        if folder not in known and not os.path.isdir(folder):
            problem = "is not a folder" if os.path.exists(folder) else "does not exist"
            key = key_of(owner, "workdir")
            raise root.nearest(key).error(
                key, f"{shorten(folder, 300)} {problem}.", "The path is relative to the job file."
            )
