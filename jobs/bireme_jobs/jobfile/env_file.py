"""The variables of a job's `env_file`s. No message repeats a value, which may be a secret."""

import dataclasses
import io
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.scalars import TEXT
from bireme_jobs.jobfile.source import decode
from bireme_jobs.limits import MAX_FILE_BYTES
from bireme_jobs.spec import JOB_ITSELF, JobSpec, all_env_files, env_files
from bireme_jobs.wording import shorten

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_DOLLAR = re.compile(
    r"\\\$|\$\{(?P<braced>\w+)(?::-(?P<default>[^{}$]*))?\}|\$(?P<bare>[A-Za-z_]\w*)|\$[({]", re.A
)
_LITERAL = "Put the value in single quotes if it is meant as it stands."


def with_env_files(job: JobSpec, environ: Mapping[str, str]) -> JobSpec:
    """The job with its files read. What has been read already stays as it was."""
    unread = {env_files(job, role) for role in (JOB_ITSELF, *job.roles)} - {
        (),
        *job.env_file_values,
    }
    values = {paths: _read_all(paths, environ) for paths in sorted(unread)}
    return dataclasses.replace(job, env_file_values={**job.env_file_values, **values})


def file_variables(job: JobSpec, role: str) -> Mapping[str, str]:
    """For a job that has been through `with_env_files`."""
    return job.env_file_values[paths] if (paths := env_files(job, role)) else {}


def places_of_env_files(job: JobSpec) -> set[str]:
    """The real paths of what must not be copied."""
    return {os.path.realpath(path) for path in all_env_files(job)}


def _read_all(paths: tuple[str, ...], environ: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    known = ChainMap(found, dict(environ))
    for path in paths:
        for where, name, value, literal in _assignments(path):
            try:
                found[name] = _checked(_value(name, value, known, literal=literal))
            except InputError as error:
                raise InputError(f"{where}: {error.message}", error.hint) from None
    return found


def _assignments(path: str) -> Iterator[tuple[str, str, str | None, bool]]:
    """Each one's place, name and value, and whether that was in single quotes."""
    # Its `dotenv_values` skips a bad line with a warning, and expands even within single quotes.
    from dotenv.parser import parse_stream

    label = shorten(path, 300)
    for name, value, (text, line), bad in parse_stream(io.StringIO(_text(path, label))):
        # The blank lines above an assignment count as part of it.
        line += text[: len(text) - len(text.lstrip())].count("\n")
        if bad or (name is not None and not _NAME.fullmatch(name)):
            raise InputError(
                f"{label}:{line}: expected NAME=VALUE.",
                "Check the line's quotes, and that it has no colon in place of the equals sign.",
            )
        if name is not None:
            written = text.partition("=")[2].lstrip()
            if value and written.startswith(("\u201c", "\u2018")):
                raise InputError(f"{label}:{line}: the value has curly quotes.", "Type plain ones.")
            if re.match(r"[ \t]+#", text.partition("=")[2]):  # older parsers keep the comment
                value = ""
            elif single := re.match(r"'((?:\\'|[^'])*)'", written):  # all of them halve `\\`
                value = single[1].replace("\\'", "'")
            yield f"{label}:{line}", name, value, written.startswith("'")


def _text(path: str, label: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"env_file: cannot read {label}: {error.strerror}.",
            "The path is relative to the job file.",
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{label}: an env_file may hold at most {MAX_FILE_BYTES // 2**20} MiB.")
    return decode(data, label)


def _value(name: str, value: str | None, known: Mapping[str, str], *, literal: bool) -> str:
    if value is None:
        if name not in known:
            raise InputError(
                "expected NAME=VALUE, or the name of a variable that is set.",
                "Put a value of several lines in quotes.",
            )
        return known[name]
    size = 0

    def expand(found: re.Match[str]) -> str:
        nonlocal size
        if found["braced"]:
            text = known.get(found["braced"]) or found["default"] or ""
        elif found["bare"]:
            # Unless it extends a search path, it is as likely to be part of a password.
            if found["bare"] not in known and found["bare"] != name:
                raise InputError(f"the value of {name} uses a variable that is not set.", _LITERAL)
            text = known.get(found["bare"], "")
        elif found[0] == "\\$":
            text = "$"
        else:
            raise InputError(f"the value of {name} needs a shell to work it out.", _LITERAL)
        if (size := size + len(text)) > MAX_FILE_BYTES:
            raise InputError(f"the value of {name} is too long to pass to a process.")
        return text

    return value if literal else _DOLLAR.sub(expand, value)


def _checked(value: str) -> str:
    TEXT.parse(value.encode(errors="replace").decode())  # or the error would quote it
    return value
