"""The values of a job's `secrets`."""

from collections.abc import Mapping

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import file_variables, with_env_files
from bireme_jobs.plain import to_plain
from bireme_jobs.spec import JOB_ITSELF, JobSpec, all_env_files

# A shorter secret can stand in a job file by chance.
_TELLING_SECRET = 8


def secrets_by_owner(job: JobSpec, environ: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Those that have a value. A file's wins, unless it is an empty line to be filled in."""
    job, found = with_env_files(job, environ), {}
    for owner in (JOB_ITSELF, *job.roles):
        written = file_variables(job, owner)
        found[owner] = {
            name: written.get(name) or environ.get(name, "")
            for name in job.secrets
            if written.get(name) or name in environ
        }
    return found


def read_secrets(job: JobSpec, environ: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """As `secrets_by_owner`, for a job that is to run. Raises InputError if it cannot."""
    found = secrets_by_owner(job, environ)
    if missing := [name for name in job.secrets if not any(name in own for own in found.values())]:
        lacks = "and env_file lack" if all_env_files(job) else "lacks"
        raise InputError(
            f"the job's secrets include {', '.join(missing)}, which your environment {lacks}.",
            f"Run: export {missing[0]}=...",
        )
    stored = list(_strings(to_plain(job))) if job.secrets else []
    for name, value in (pair for own in found.values() for pair in own.items()):
        if len(value) >= _TELLING_SECRET and any(value in text for text in stored):
            raise InputError(
                f"the value of the secret {name} is written in the job, and would be stored.",
                f"Write ${name} in a command, in single quotes if it is given to --set.",
            )
    return found


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _strings(item)]
    return [value] if isinstance(value, str) else []
