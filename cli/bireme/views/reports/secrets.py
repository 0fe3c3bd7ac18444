"""Keeping secrets out of a report.

A job's declared `secrets` are never stored, and are masked as its logs are written. A report leaves
the machine, so it also masks what was not declared but looks like one.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import with_env_files
from bireme_jobs.spec import JobSpec, setups

T = TypeVar("T")

MASK = "***"
# Shorter values stand in any text by chance.
_SHORTEST = 8
_WORDS = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?"
    r"|(?:api|access|secret|private|auth|account|license)[_-]?key)"
)
_NAME = re.compile(rf"(?i)(?:{_WORDS}|_pass|_pat|_pwd)$")
# Not a variable's name, a path, or a number such as `eos_token=50256`.
_VALUE = r"""(?![$/~]|\d+\b|None\b|null\b|True\b|False\b)[^\s'"]{4,}"""
_SHAPES = re.compile(
    "|".join(
        (
            r"(?<=://)(?:[^/\s@:]{0,200}:[^/\s]{1,500}|[\w-]{16,500})(?=@)",
            r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_(?=[A-Za-z0-9]{30})|xox[abprs]-|sk-)[\w-]{20,}",
            r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
            r"\beyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]+",
            r"(?<=Bearer )[\w.~+/=-]{12,}",
            r"(?s:-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:PRIVATE KEY-----|\Z))",
        )
    )
)
_ASSIGNED = re.compile(
    rf"""(?i)({_WORDS}=['"]?|{_WORDS}['"]: ?['"]|--[\w-]{{0,30}}{_WORDS} ['"]?(?!-)){_VALUE}"""
)


class Masker:
    def __init__(self, job: JobSpec | None, over: Mapping[str, Iterable[str]] = {}) -> None:
        """`over` has the values that a sweep or bisect gave to keys of the job."""
        tables: list[Mapping[str, str]] = [os.environ]
        if job:
            tables += [job.env, *(role.env for role in job.roles.values())]
            tables += [setup.env for setup in setups(job).values()]
            with contextlib.suppress(InputError):  # a report outlives the job's files
                tables += with_env_files(job, os.environ).env_file_values.values()
        pairs = [pair for table in tables for pair in table.items()]
        pairs += [(key, value) for key, values in over.items() for value in values]
        declared = job.secrets if job else ()
        values = {
            line.strip()
            for name, value in pairs
            if name in declared or (_NAME.search(name) and not value.startswith(("/", "~", "$")))
            for line in value.splitlines()
        }
        self._values = sorted((v for v in values if len(v) >= _SHORTEST), key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return _ASSIGNED.sub(rf"\1{MASK}", _SHAPES.sub(MASK, text))

    def within(self, value: T) -> T:
        """A copy of a frozen record with every string masked."""
        return cast(T, self._within(value))

    def _within(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, tuple | list):
            # In a command that is a list, a flag's value is the next word.
            pairs = zip(("", *value), value, strict=False)
            return type(value)(MASK if _follows_flag(*p) else self._within(p[1]) for p in pairs)
        if isinstance(value, Mapping):
            return {
                self._within(key): MASK if _is_secret(key, item) else self._within(item)
                for key, item in value.items()
            }
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            return dataclasses.replace(value, **{k: self._within(v) for k, v in fields.items()})
        return value


def _follows_flag(before: object, word: object) -> bool:
    flag = isinstance(before, str) and before.startswith("--") and "=" not in before
    return flag and _is_secret(str(before), word) and not str(word).startswith("-")


def _is_secret(name: str, value: object) -> bool:
    """Under its own name, a short one is known too."""
    return isinstance(value, str) and bool(_NAME.search(name) and re.match(_VALUE, value))
