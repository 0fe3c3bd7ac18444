"""All use of uv: asking the index, and filling a virtualenv."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from bireme_bisect.git.command import REPOSITORY_VARIABLES, without_credentials
from bireme_bisect.packages.index import index_settings
from bireme_bisect.packages.pins import Pin, Pins
from bireme_jobs.errors import InputError
from bireme_launcher.controller.stopping import StopRequest

MOST_RELEASES = 500
# These would send an install elsewhere, or change what it installs.
_NOT_INHERITED = re.compile(
    r"VIRTUAL_ENV|CONDA_PREFIX|UV_(SYSTEM_PYTHON|PYTHON|CONSTRAINT|OVERRIDE|EXCLUDE.*|RESOLUTION"
    r"|REQUIRE_HASHES|VENV_SEED)"
)


class InstallError(InputError):
    """uv refused; the message holds its reason."""

    @property
    def unsatisfiable(self) -> bool:
        """The index answered, and has nothing that fits."""
        return "No solution found" in self.message


class Installer:
    """With `timed`, it compiles what it installs, so that a first run takes as long as the next."""

    def __init__(self, python: str, index: Sequence[str] = (), *, timed: bool = False) -> None:
        self._python, self._compiling = python, ["--compile-bytecode"] * timed
        variables, arguments = index_settings(os.environ)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in REPOSITORY_VARIABLES and not _NOT_INHERITED.fullmatch(name)
        }
        usual = {"GIT_TERMINAL_PROMPT": "0"}
        if "UV_EXTRA_INDEX_URL" in variables or any(a.startswith("--extra-index") for a in index):
            # These were named for pip, which takes a version from whichever index has it.
            usual["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        self._environ = {**usual, **inherited, **variables}
        self._index = list(dict.fromkeys((*arguments, *index)))

    def create(self, environment: Path) -> None:
        self._uv("venv", "--no-project", "--python", self._python, str(environment))

    def fill(self, environment: Path, pins: Pins, stop: StopRequest) -> None:
        """With these and nothing else. What they require is not looked at, as in a freeze."""
        python = str(environment / "bin" / "python")
        options = ("--python", python, "--allow-empty-requirements", *self._compiling, *self._index)
        self._uv("pip", "sync", "-", *options, lines=(p.line for p in pins.values()), stop=stop)

    def check(self, pins: Iterable[Pin]) -> None:
        """Raises InstallError unless all of them can be had."""
        self._compile([pin.line for pin in pins], "--no-deps")

    def resolve(self, wanted: Sequence[str], preferred: Pins, stop: StopRequest) -> dict[str, Pin]:
        """These requirements and all that they need, at the `preferred` versions if those fit."""
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as earlier:
            earlier.writelines(f"{pin.line}\n" for pin in preferred.values() if not pin.url)
            earlier.flush()
            return self._compile(wanted, "--output-file", earlier.name, stop=stop)

    def releases(self, name: str, one: str, other: str) -> list[str]:
        """Those between two versions, from `one` to `other`, but no pre-release or yanked one.

        uv lists no versions, so it is asked for the highest below the last, again and again.
        """
        try:
            low, high = sorted((Version(one), Version(other)))
        except InvalidVersion as error:
            raise InstallError(f"{error}.") from None
        found = [high.public]
        while Version(found[-1]) > low:
            if len(found) > MOST_RELEASES:
                raise InstallError(f"There are more than {MOST_RELEASES} of them.")
            wanted = f"{name}>{low.public},<{Version(found[-1]).public}"
            try:
                pins = self._compile([wanted], "--no-deps", "--prerelease=disallow")
            except InstallError as error:
                if error.unsatisfiable:
                    break
                raise
            found.append(pins[name].spelled)
        return found[:0:-1] if low == Version(one) else found[1:]

    def _compile(
        self, lines: Sequence[str], *options: str, stop: StopRequest | None = None
    ) -> dict[str, Pin]:
        plain = ("--no-header", "--no-annotate", "--python", self._python, *self._index)
        listed = self._uv("pip", "compile", "-", *plain, *options, lines=lines, stop=stop)
        found = re.findall(r"(?m)^([\w.-]+)==(\S+)", listed)
        return {name: Pin(name, version) for name, version in found}

    def _uv(
        self, *arguments: str, lines: Iterable[str] = (), stop: StopRequest | None = None
    ) -> str:
        from uv import find_uv_bin

        command = [find_uv_bin(), "--color=never", "--no-progress", *arguments]
        pipe, stop = subprocess.PIPE, stop or StopRequest()
        # In a session of its own, so that Ctrl-C does not pass for a package that fails to install.
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=self._environ, start_new_session=True
        ) as process:

            def end() -> None:
                with contextlib.suppress(ProcessLookupError):
                    if process.returncode is None:
                        os.killpg(process.pid, signal.SIGKILL)

            try:
                with stop.waking(end):
                    if stop.requested:
                        end()
                    output, errors = process.communicate(os.fsencode("\n".join(lines)))
            finally:
                end()
        if process.returncode:
            said = errors.decode(errors="replace")
            reason = " ".join(re.sub(r"(?s)^.*?(?:error:|×)|[│├╰─▶]", "", said).split())
            raise InstallError(without_credentials(reason)[:500] or "uv was ended")
        return os.fsdecode(output)
