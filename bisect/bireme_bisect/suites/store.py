"""The folder `tests/` of a bisect: each distinct report once, under the digest of its content.

The journal holds only the digest. Few reports are in memory at once, but what was asked of each
is remembered.
"""

import dataclasses
import functools
import gzip
import hashlib
import json
import threading
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar, cast

from bireme_bisect.suites.report import Case, Error, Report
from bireme_jobs.errors import InputError
from bireme_launcher.store.files import writing

T = TypeVar("T")

_FOLDER = "tests"
_IN_MEMORY = 4
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Case)}
_KEYS = {field.name for field in dataclasses.fields(Report)} - {"cases"}


def save(folder: Path, report: Report) -> str:
    """The report's name. Runs that end in another order give the same one."""
    record = {key: getattr(report, key) for key in sorted(_KEYS)}
    record["cases"] = [_plain(report.cases[name]) for name in sorted(report.cases)]
    data = json.dumps(record, separators=(",", ":")).encode()
    name = hashlib.sha256(data).hexdigest()[:16]
    path = _path(folder, name)
    if not path.exists():
        draft = path.with_name(f".{name}.{threading.get_ident()}")
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            draft.write_bytes(gzip.compress(data, 5))
            draft.replace(path)
    return name


class Reports:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._answers: dict[Hashable, object] = {}
        self.load = functools.lru_cache(_IN_MEMORY)(self._read)

    def ask(self, question: Callable[..., T], *about: Hashable) -> T:
        """`question(self, *about)`, worked out once. The answer should be small."""
        key = question, about
        if key not in self._answers:
            self._answers[key] = question(self, *about)
        return cast(T, self._answers[key])

    def _read(self, name: str) -> Report:
        path = _path(self._folder, name)
        try:
            record = json.loads(gzip.decompress(path.read_bytes()))
            cases = {case["id"]: _case(case) for case in record["cases"]}
            record["sources"] = tuple(record["sources"])
            return Report(cases, **{key: record[key] for key in _KEYS & record.keys()})
        except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is missing or damaged: {error}.", "Start the bisect again."
            ) from error


def _path(folder: Path, name: str) -> Path:
    return folder / _FOLDER / f"{name}.json.gz"


def _plain(case: Case) -> dict[str, Any]:
    """Without its defaults, and by hand: a suite may have very many."""
    record = {k: v for k, default in _DEFAULTS.items() if (v := getattr(case, k)) != default}
    if case.errors:
        record["errors"] = [(error.message, error.code) for error in case.errors]
    return record


def _case(record: dict[str, Any]) -> Case:
    errors = tuple(Error(*error[:2]) for error in record.pop("errors", ()))
    return Case(errors=errors, **{key: record[key] for key in record if key in _DEFAULTS})
