"""Running git, out of reach of the caller's GIT_DIR, hooks and pager."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bireme_jobs.errors import ClusterError, InputError

# Git sets these for hooks and aliases. Each would aim our commands, or a job's, at the user's
# own index or files.
REPOSITORY_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "log.showSignature=false",
    "maintenance.auto=false",
    "submodule.recurse=false",
)
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+:[^/\s]*@|(?:(?<=https://)|(?<=http://))[^/\s]+@")


class GitError(InputError):
    """Git refused; the message holds its reason."""


class Unfaithful(GitError):
    """The commit's files cannot be made as the user would get them. A new folder would not help."""


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


@dataclass(frozen=True)
class Git:
    folder: str
    # Options that come before the subcommand.
    options: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    # It may ask for a password. Otherwise Ctrl-C is ours to handle: half a checkout must not pass
    # for a broken commit.
    interactive: bool = False

    def with_settings(self, settings: Mapping[str, str]) -> "Git":
        """They show in the list of processes, so none may be a secret."""
        words = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        return replace(self, options=(*self.options, *words))

    def with_variables(self, variables: Mapping[str, str]) -> "Git":
        return replace(self, variables=(*self.variables, *variables.items()))

    def run(
        self, *arguments: str, env: Mapping[str, str] | None = None, stdin: str | bytes = b""
    ) -> str:
        """Standard output, less its last newline. File names survive whatever their bytes."""
        output = self.with_variables(env or {}).read(*arguments, stdin=stdin)
        return os.fsdecode(output).removesuffix("\n")

    def read(self, *arguments: str, stdin: str | bytes = b"") -> bytes:
        """Standard output as it is."""
        status, output, errors = self.attempt(*arguments, stdin=stdin)
        if status != 0:
            reason = " ".join(without_credentials(errors).split()) or f"exit code {status}"
            raise GitError(f"git {arguments[0]} failed in {self.folder}: {reason}")
        return output

    def ask(self, *arguments: str) -> str | None:
        """As `run`, for questions that git answers with a failure."""
        status, output, _ = self.attempt(*arguments)
        return os.fsdecode(output).removesuffix("\n") if status == 0 else None

    def attempt(self, *arguments: str, stdin: str | bytes = b"") -> tuple[int, bytes, str]:
        """The exit code, standard output and standard error."""
        variables = dict(self.variables)
        # GitPython can add variables but not remove them, so `env` does that.
        unset = [
            f"-u{name}" for name in REPOSITORY_VARIABLES - variables.keys() if name in os.environ
        ]
        command = ["env", *unset] if unset else []
        command += ["git", "-C", self.folder, *self.options]
        command += [word for setting in _SETTINGS for word in ("-c", setting)]
        with tempfile.TemporaryFile() as source:
            source.write(os.fsencode(stdin))
            source.seek(0)
            status, output, errors = _gitpython().execute(
                [*command, *arguments],
                istream=source,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
                # Without the first, even `git status` rewrites the user's index.
                env={"GIT_OPTIONAL_LOCKS": "0", **variables},
                start_new_session=not self.interactive,
            )
        return status, output, errors


def nul_separated(paths: Iterable[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def quoted(text: str) -> str:
    """As git's own files spell a value."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _gitpython() -> Any:
    try:
        import git
    except ImportError as error:
        raise ClusterError("git cannot be run here.", "Install it and put it on PATH.") from error
    return git.Git("/")
