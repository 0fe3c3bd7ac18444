"""The job of a bisect or a run: a job file or a plain command, and the flags that adjust it."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bireme_bisect.bisection.options import JobFlags, flag
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import from_document, load, with_overrides
from bireme_jobs.options import option_words
from bireme_jobs.spec import Command, JobSpec, Role, Setup

ROLE = "command"
# The flags that describe a plain command, and the keys that say the same in a job file.
_KEYS = {
    "replicas": "roles.ROLE.replicas=N",
    "framework": "framework=NAME",
    "cpus": "roles.ROLE.resources.cpus=N",
    "gpus": "roles.ROLE.resources.gpus=N",
}


def load_job(
    job: JobSpec | str | None, command: Command, overrides: Sequence[str], flags: JobFlags
) -> JobSpec:
    if job is not None and command:
        raise InputError(
            f"There is both a job file and a command ({_first_word(command)}).",
            "Give --job JOB, or -- COMMAND, but not both.",
        )
    if job is None and not command:
        raise InputError("There is nothing to run.", "Give --job JOB, or -- COMMAND at the end.")
    for name, key in _KEYS.items():
        if job is not None and getattr(flags, name) is not None:
            raise InputError(
                f"--{name} is for a plain command, since a job has several roles.",
                f"Use --set {key}.",
            )
    if isinstance(job, str):
        job = load(job, overrides)
    else:
        job = with_overrides(job or _plain(command, flags), overrides)
    if flags.timeout is not None and flags.timeout <= 0:
        raise InputError("--timeout must be above 0.", "Leave it out for no limit.")
    if flags.setup is not None and all(role.setup for role in job.roles.values()):
        raise InputError(
            "--setup would never run: a role's own setup replaces it, and every role has one.",
            "Use --set roles.ROLE.setup.command=COMMAND.",
        )
    if flags.incremental is not None and any(role.setup for role in job.roles.values()):
        job = replace(job, roles={n: _building(r, flags.incremental) for n, r in job.roles.items()})
        flags = flags if job.setup or flags.setup else replace(flags, incremental=None)
    return replace(job, setup=_setup(job.setup, flags), timeout=flags.timeout or job.timeout)


def _building(role: Role, incremental: bool) -> Role:
    return replace(role, setup=role.setup and replace(role.setup, incremental=incremental))


def job_words(job: JobSpec, command: Command, flags: JobFlags) -> list[str]:
    """What names the job on a command line; `job` is what `load_job` gave."""
    words = [word for override in job.overrides for word in ("--set", override)]
    words += option_words(flags)
    if not command:
        return ["--job", os.path.relpath(job.file) if job.file else "JOB", *words]
    return [*words, "--", *((command,) if isinstance(command, str) else command)]


def _plain(command: Command, flags: JobFlags) -> JobSpec:
    # One word that no program could be called is a line for the shell.
    if not isinstance(command, str) and len(command) == 1 and is_shell_line(command[0]):
        command = command[0]
    amounts = {"cpus": flags.cpus, "gpus": flags.gpus}
    role = {
        "command": command,
        "replicas": flags.replicas,
        "resources": {name: amount for name, amount in amounts.items() if amount is not None},
    }
    # TensorFlow knows a task by its role's name, and MindSpore's workers meet at a scheduler.
    framework = (flags.framework or "").strip().lower()
    roles: dict[str, object] = {"worker" if framework == "tensorflow" else ROLE: role}
    if framework == "mindspore":
        roles["scheduler"] = {"command": command}
    name = re.sub(r"[^A-Za-z0-9_.-]", "", os.path.basename(_first_word(command)))
    try:
        job = from_document({"framework": flags.framework, "roles": roles}, Path.cwd())
    except InputError as error:
        message = re.sub(rf"^job: (?:\S+\.)?(?=(?:{'|'.join(_KEYS)}):)", "--", error.message)
        raise InputError(message, error.hint) from None
    return replace(job, name=name.strip(".-_")[:40] or ROLE)


def _setup(setup: Setup | None, flags: JobFlags) -> Setup | None:
    if flags.setup is not None:
        if not flags.setup.strip():
            raise InputError("--setup is empty.", "Give the command that builds a commit.")
        setup = replace(setup or Setup(""), command=flags.setup)
    if setup is None:
        for name in ("inputs", "incremental", "share_build"):
            if getattr(flags, name):
                raise InputError(f"{flag(name)} is about a build.", "Add --setup COMMAND.")
        return None
    return replace(
        setup,
        inputs=flags.inputs or setup.inputs,
        incremental=setup.incremental if flags.incremental is None else flags.incremental,
        share=flags.share_build or setup.share,
    )


def is_shell_line(word: str) -> bool:
    return bool(re.search(r"[\s|&;<>$*(]", word)) and not shutil.which(word)


def _first_word(command: str | Sequence[str]) -> str:
    text = command if isinstance(command, str) else command[0]
    return next(iter(text.split()), "")
