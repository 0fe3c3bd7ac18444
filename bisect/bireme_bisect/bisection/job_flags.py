"""The job that a bisect runs: a job file or a plain command, and the flags that adjust it."""

import dataclasses
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bireme_bisect.bisection.options import flag
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import from_document, load, with_overrides
from bireme_jobs.spec import JobSpec, Setup
from bireme_jobs.units import format_duration

ROLE = "command"


@dataclass(frozen=True)
class JobFlags:
    job: JobSpec | str | None = None
    command: str | tuple[str, ...] = ()
    set: tuple[str, ...] = ()
    setup: str | None = None
    inputs: tuple[str, ...] = ()
    incremental: bool | None = None
    share_build: bool = False
    timeout: float | None = None
    cpus: float | None = None
    gpus: float | None = None

    def load(self) -> JobSpec:
        if self.job is not None and self.command:
            raise InputError(
                f"There is both a job file and a command ({_first_word(self.command)}).",
                "Give --job JOB, or -- COMMAND, but not both.",
            )
        if self.job is None and not self.command:
            raise InputError(
                "There is nothing to run.", "Give --job JOB, or -- COMMAND at the end."
            )
        if self.job is not None and (self.cpus is not None or self.gpus is not None):
            name = "cpus" if self.cpus is not None else "gpus"
            raise InputError(
                f"--{name} is for a plain command, since a job has several roles.",
                f"Use --set roles.ROLE.resources.{name}=N.",
            )
        if isinstance(self.job, str):
            job = load(self.job, self.set)
        else:
            job = with_overrides(self.job or self._plain(), self.set)
        if self.timeout is not None and self.timeout <= 0:
            raise InputError("--timeout must be above 0.", "Leave it out for no limit.")
        return dataclasses.replace(job, setup=self._setup(job), timeout=self.timeout or job.timeout)

    def _plain(self) -> JobSpec:
        command = self.command
        # One word that no program could be called is a line for the shell.
        if not isinstance(command, str) and len(command) == 1 and _is_shell_line(command[0]):
            command = command[0]
        amounts = {"cpus": self.cpus, "gpus": self.gpus}
        role = {
            "command": command if isinstance(command, str) else list(command),
            "resources": {name: amount for name, amount in amounts.items() if amount is not None},
        }
        name = re.sub(r"[^A-Za-z0-9_.-]", "", os.path.basename(_first_word(command)))
        try:
            job = from_document({"roles": {ROLE: role}}, Path.cwd())
        except InputError as error:
            message = re.sub(rf"^job\S* roles\.{ROLE}\.resources\.", "--", error.message)
            raise InputError(message, error.hint) from None
        return dataclasses.replace(job, name=name.strip(".-_")[:40] or ROLE)

    def _setup(self, job: JobSpec) -> Setup | None:
        setup = job.setup
        if self.setup is not None:
            if not self.setup.strip():
                raise InputError("--setup is empty.", "Give the command that builds a commit.")
            setup = dataclasses.replace(setup or Setup(""), command=self.setup)
        if setup is None:
            for name in ("inputs", "incremental", "share_build"):
                if getattr(self, name):
                    raise InputError(f"{flag(name)} is about a build.", "Add --setup COMMAND.")
            return None
        return dataclasses.replace(
            setup,
            inputs=self.inputs or setup.inputs,
            incremental=setup.incremental if self.incremental is None else self.incremental,
            share=self.share_build or setup.share,
        )

    def words(self, job: JobSpec) -> list[str]:
        """These flags as they stand on a command line; `job` is what `load` gave."""
        words = [] if self.command else ["--job", os.path.relpath(job.file) if job.file else "JOB"]
        pairs = [
            *(("--set", override) for override in job.overrides),
            ("--setup", self.setup),
            *(("--inputs", glob) for glob in self.inputs),
            ("--timeout", self.timeout and format_duration(self.timeout)),
            ("--cpus", None if self.cpus is None else f"{self.cpus:g}"),
            ("--gpus", None if self.gpus is None else f"{self.gpus:g}"),
        ]
        words += [word for name, value in pairs if value for word in (name, value)]
        if self.incremental is not None:
            words.append("--incremental" if self.incremental else "--no-incremental")
        if self.share_build:
            words.append("--share-build")
        if self.command:
            words += ["--", *((self.command,) if isinstance(self.command, str) else self.command)]
        return words


def _is_shell_line(word: str) -> bool:
    return bool(re.search(r"[\s|&;<>$*(]", word)) and not shutil.which(word)


def _first_word(command: str | Sequence[str]) -> str:
    text = command if isinstance(command, str) else command[0]
    return next(iter(text.split()), "")
