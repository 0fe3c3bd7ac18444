"""A tree of values to a JobSpec."""

import os
import re
from typing import Any

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile import scalars
from bireme_jobs.jobfile.patterns import load_patterns
from bireme_jobs.jobfile.schema import JOB
from bireme_jobs.jobfile.tree import Value
from bireme_jobs.spec import (
    SERVICE_NAMES,
    BisectDefaults,
    Expectation,
    JobSpec,
    Resources,
    Role,
    Setup,
)


def build(root: Value, base: str, name: str) -> JobSpec:
    """Paths are relative to the folder `base`; `name` serves where the job gives none."""
    given = JOB.read(root, ())
    given.setdefault("name", re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\]", "_", name))
    given["name"] = given["name"].lstrip().lstrip("-. ")[:64].lstrip() or "job"
    given.setdefault("workdir", ".")
    given["roles"] = {key: _role(key, role, base) for key, role in given["roles"].items()}
    for key in ("expect", "fail_if"):
        given[key] = {k: _expectation(root, (key, k), v) for k, v in given.get(key, {}).items()}
    given["bisect"] = _bisect(given.get("bisect", {}), base)
    given["failure_patterns"] = tuple(
        pattern
        for item in given.get("failure_patterns", ())
        for pattern in (load_patterns(_absolute(item, base)) if isinstance(item, str) else [item])
    )
    return JobSpec(**given | _shared_keys(given, base))


def _shared_keys(given: dict[str, Any], base: str) -> dict[str, Any]:
    """Those that both the job and a role can have."""
    keys: dict[str, Any] = {
        "env_file": tuple(_absolute(p, base) for p in given.get("env_file", ()))
    }
    if "workdir" in given:
        keys["workdir"] = _absolute(given["workdir"], base)
    if setup := given.get("setup"):
        keys["setup"] = Setup(**setup | {"resources": Resources(**setup.get("resources", {}))})
    return keys


def _absolute(path: str, base: str) -> str:
    joined = os.path.join(base, os.path.expanduser(path))
    # After a symbolic link, ".." leads where the system says, not where the text does.
    return os.path.realpath(joined) if ".." in path.split("/") else os.path.normpath(joined)


def _role(name: str, given: dict[str, Any], base: str) -> Role:
    given.setdefault("service", name in SERVICE_NAMES)
    given["ready_log"] = given.pop("ready", {}).get("log")
    given["resources"] = Resources(**given.get("resources", {}))
    return Role(**given | _shared_keys(given, base))


def _expectation(root: Value, path: tuple[str, str], text: str) -> Expectation:
    try:
        return scalars.expectation(path[1], text)
    except InputError as error:
        raise root.nearest(path).error(path, error.message, error.hint) from None


def _bisect(given: dict[str, Any], base: str) -> BisectDefaults:
    # As git tells them apart: a URL or host:path has a colon before any slash.
    if "repo" in given and not re.match("[^/]+:", given["repo"]):
        given["repo"] = _absolute(given["repo"], base)
    given["pin"] = tuple(_absolute(path, base) for path in given.get("pin", ()))
    # What names no file there is a revision, or a bisect's ID.
    for key in ("patch", "known"):
        given[key] = tuple(
            path if os.path.isfile(path := _absolute(name, base)) else name
            for name in given.get(key, ())
        )
    return BisectDefaults(**given)
