"""What a job takes from the caller's environment, noted without storing any of it."""

import hmac
import os
import re
import shutil
from collections.abc import Iterator, Mapping

from bireme_jobs.jobfile.env_file import file_variables
from bireme_jobs.spec import Command, JobSpec, setups, workdirs

_NAMED = re.compile(r"""(?:\$\{?|\b(?:environ\[|environ\.get\(|getenv\()\\?["'])([A-Za-z_]\w*)""")
_ALWAYS = ("VIRTUAL_ENV", "CONDA_PREFIX")
_SET_ANEW = re.compile(r"PWD|OLDPWD|SHLVL|_|BIREME_.*")
_FIRST_WORD = re.compile(r"[\s(]*(?:(?:\w+=\S*|env|exec|time)\s+)*([^\s;&|<>)]*)")


def as_text(command: Command) -> str:
    return command if isinstance(command, str) else " ".join(command)


def named_variables(command: Command) -> set[str]:
    return set(_NAMED.findall(as_text(command)))


def fingerprint(job: JobSpec, environ: Mapping[str, str] | None, salt: str) -> dict[str, str]:
    """A salted hash of each thing that the runs depend on, by its name in a message.

    `environ` is None where they inherit nothing. The job's `env_file`s must have been read.
    """
    inherited = () if environ is None else _inherited(job, environ)
    return {
        name: hmac.new(salt.encode(), os.fsencode(f"{name}={value}"), "sha256").hexdigest()
        for name, value in (*inherited, *_from_files(job))
    }


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [
        f"{name} {'is gone' if name not in now else 'differs' if name in before else 'is new'}"
        for name in sorted({*before, *now})
        if before.get(name) != now.get(name)
    ]


def _from_files(job: JobSpec) -> Iterator[tuple[str, str]]:
    """A secret may be replaced, as a token that has expired must be."""
    for role in job.roles:
        for name, value in file_variables(job, role).items():
            if name not in job.secrets:
                yield f"{role}'s ${name} in env_file", value


def _inherited(job: JobSpec, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    steps = [
        (name, role.command, {**file_variables(job, name), **job.env, **role.env})
        for name, role in job.roles.items()
    ]
    steps += [(owner, setup.command, dict(setup.env)) for owner, setup in setups(job).items()]
    for owner, command, own in steps:
        for name in {*_ALWAYS, *named_variables(command)}.difference(own, job.secrets):
            if name in environ and not _SET_ANEW.fullmatch(name):
                yield f"${name}", environ[name]
        first = _FIRST_WORD.match(as_text(command))
        if first and first[1] and "/" not in first[1] and "PATH" not in own:
            folders = environ.get("PATH", os.defpath).split(":")
            path = ":".join(os.path.join(workdirs(job)[owner], folder) for folder in folders)
            if found := shutil.which(first[1], path=path):
                # The last link is not followed: every virtualenv's python is one.
                yield f"the program {first[1]}", os.path.realpath(os.path.dirname(found))
