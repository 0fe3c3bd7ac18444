"""A virtualenv of ours, at one path for whatever pins it is given, and the job aimed at it."""

import dataclasses
import os
import re
import secrets
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from bireme_bisect.git.paths import is_environment
from bireme_bisect.packages.freeze import installed
from bireme_bisect.packages.installer import Installer
from bireme_bisect.packages.pins import Environments, Pins
from bireme_jobs.spec import Command, JobSpec, Setup
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.store.files import remove

_NOT_INHERITED = ("PYTHONHOME", "PYTHONPYCACHEPREFIX")
_PROGRAM = re.compile(r"""([^\s'"=:;,()<>|&`]+)(/bin(?:/[\w.-]+)?)(?![\w./-])""")


class Virtualenv:
    def __init__(self, path: Path, environments: Environments, installer: Installer) -> None:
        self.path, self._folders, self._installer = path, environments.folders, installer
        # None while it is not known what it holds.
        self._pins: Pins | None = None
        self._versions: dict[str, str] = {}
        self._identity = ""

    def move(self, pins: Pins, stop: StopRequest) -> None:
        """Raises InstallError.

        It starts afresh. uv would leave the last version's bytecode, which Python checks only by
        size and second, and would delete files that two packages share.
        """
        if pins == self._pins:
            return
        self._pins, self._identity = None, secrets.token_hex(8)
        self.close()
        self._installer.create(self.path)
        self._installer.fill(self.path, pins, stop)
        # Installing these would build in the user's own folders.
        roots = (f"{f}/src" if os.path.isdir(f"{f}/src") else f for f in self._folders)
        lines = "".join(f"{root}\n" for root in dict.fromkeys((*roots, *self._folders)))
        for site in self.path.glob("lib/*/site-packages"):
            (site / "_bireme_local.pth").write_bytes(os.fsencode(lines))
        if "pip" not in pins:
            self._lend_pip()
        self._pins = dict(pins)
        self._versions = {name: v for name, v in self._installed().items() if name in pins}

    def _lend_pip(self) -> None:
        """Or a job's `pip install` would find another pip, and alter that one's environment."""
        words = [sys.executable, "-m", "pip", "--python", str(self.path / "bin" / "python")]
        for name in ("pip", "pip3"):
            script = self.path / "bin" / name
            script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'))
            script.chmod(0o755)

    def _installed(self) -> dict[str, str]:
        return {name: found.version for name, found in installed(self.path).items()}

    def altered(self) -> list[str]:
        """The packages that a run has replaced or removed."""
        now = self._installed()
        names = [name for name, version in self._versions.items() if now.get(name) != version]
        self._pins = None if names else self._pins
        return names

    def close(self) -> None:
        remove(self.path)

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """No other virtualenv stays on PATH: its `pytest` would run with its own packages."""
        folders = environ.get("PATH", os.defpath).split(":")
        kept = (
            f for f in folders if not os.path.exists(f"{os.path.dirname(f.rstrip('/'))}/pyvenv.cfg")
        )
        path = ":".join((str(self.path / "bin"), *kept))
        rest = {name: value for name, value in environ.items() if name not in _NOT_INHERITED}
        return {**rest, "VIRTUAL_ENV": str(self.path), "PATH": path}

    def aim(self, job: JobSpec) -> JobSpec:
        """Where a command names a program of another environment, it gets ours."""
        roles = {
            name: dataclasses.replace(
                role,
                command=self._command(role.command, role.workdir or job.workdir),
                setup=self._setup(role.setup, role.workdir or job.workdir),
            )
            for name, role in job.roles.items()
        }
        return dataclasses.replace(job, roles=roles, setup=self._setup(job.setup, job.workdir))

    def _setup(self, setup: Setup | None, workdir: str) -> Setup | None:
        """It runs again for each new virtualenv, which it may build against or install into."""
        return setup and dataclasses.replace(
            setup,
            command=self._command(setup.command, workdir),
            env={**setup.env, "BIREME_VIRTUALENV_ID": self._identity},
        )

    def _command(self, command: Command, workdir: str) -> Command:
        ours = shlex.quote(str(self.path)) if isinstance(command, str) else str(self.path)

        def turn(match: re.Match[str]) -> str:
            theirs = is_environment(os.path.join(workdir, os.path.expanduser(match[1])))
            return ours + match[2] if theirs else match[0]

        if isinstance(command, str):
            return _PROGRAM.sub(turn, command)
        return tuple(_PROGRAM.sub(turn, word) for word in command)
