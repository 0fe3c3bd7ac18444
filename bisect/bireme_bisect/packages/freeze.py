"""Reading an environment of the user's: the output of `pip freeze`, or a virtualenv itself."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from bireme_bisect.git.command import without_credentials
from bireme_bisect.git.paths import is_environment
from bireme_bisect.packages.pins import Pin
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.source import decode
from bireme_jobs.wording import quote, shorten

MAX_BYTES = 16 * 2**20
MAX_PACKAGES = 5000

_MAKE = "Write it with `pip freeze > FILE`, or name the virtualenv's folder."
_INDEX = {"-i": "--index-url", "-f": "--find-links"} | {
    name: name
    for name in ("--index-url", "--extra-index-url", "--find-links", "--trusted-host", "--no-index")
}
_EDITABLE = re.compile(r"(?:-e|--editable)(?:\s+|=)")
_EGG = re.compile(r"[#&]egg=([\w.-]+)(?:\[[^]]*\])?")
_ARCHIVE = re.compile(r"([\w.]+?(?:-[A-Za-z][\w.]*)*)-\d[^/]*\.(?:whl|tar\.gz|zip)$")
# Debian's pip once listed this, which no index has.
_PHANTOM = Pin("pkg-resources", "0.0.0")


@dataclass
class Freeze:
    pins: dict[str, Pin] = field(default_factory=dict)
    # Projects that were installed from a folder, editable or not, by how messages name them.
    folders: dict[str, str] = field(default_factory=dict)
    # The packages whose line names the commit of an editable clone, and not its folder.
    clones: list[str] = field(default_factory=list)
    index: list[str] = field(default_factory=list)
    # A virtualenv's own interpreter.
    python: str | None = None


def installed(environment: Path) -> dict[str, Distribution]:
    sites = {str(site.resolve()) for site in environment.glob("lib*/*/site-packages")}
    # An install that was cut off leaves a folder with no metadata.
    found = (each for each in distributions(path=sorted(sites)) if "Name" in (each.metadata or ()))
    return {canonicalize_name(each.name): each for each in found}


def read_environment(path: str, flag: str) -> Freeze:
    if not is_environment(path):
        raise InputError(f"{flag}: {path} is a folder, but no virtualenv.", _MAKE)
    freeze = Freeze(python=os.path.join(path, "bin", "python"))
    for name, found in installed(Path(path)).items():
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        url, vcs = origin.get("url", ""), origin.get("vcs_info")
        if "dir_info" in origin and os.path.isdir(_path_of(url)):
            freeze.folders[f"{name} ({_path_of(url)})"] = _path_of(url)
        elif vcs or (url and (not url.startswith("file:") or os.path.isfile(_path_of(url)))):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
            url += f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
            freeze.pins[name] = Pin(name, url=without_credentials(url))
        elif (pin := Pin(name, found.version)) != _PHANTOM:
            # Also what conda built, in a folder that is long gone.
            freeze.pins[name] = pin
    return freeze


def read_freeze(path: str, flag: str, markers: dict[str, str]) -> Freeze:
    name = shorten(path, 300)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{flag}: cannot read {name}: {error.strerror}.", _MAKE) from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{flag}: {name} is larger than {MAX_BYTES // 2**20} MiB.", _MAKE)
    freeze = Freeze()
    for number, line in _lines(decode(data, name)):
        try:
            _take(freeze, line, os.path.dirname(os.path.abspath(path)), markers)
        except ValueError as error:
            where = f"{flag}: {name}:{number}: {quote(without_credentials(line))}"
            raise InputError(f"{where} {error}.", _MAKE) from None
        if len(freeze.pins) > MAX_PACKAGES:
            raise InputError(f"{flag}: {name} lists more than {MAX_PACKAGES:,} packages.")
    if not (freeze.pins or freeze.folders):
        raise InputError(f"{flag}: {name} lists no package.", _MAKE)
    return freeze


def _lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, row in enumerate([*text.split("\n"), ""], 1):
        row = " ".join(re.split(r"(?:^|\s)#", row, maxsplit=1)[0].split())
        parts.append(row.removesuffix("\\"))
        if not row.endswith("\\"):
            if line := re.sub(r" --hash[= ]\S+", "", " ".join(parts)).strip():
                yield number + 1 - len(parts), line
            parts = []


def _take(freeze: Freeze, line: str, beside: str, markers: dict[str, str]) -> None:
    """Raises ValueError, which says what is wrong with the line."""
    if line.startswith("-") and not _EDITABLE.match(line):
        option, *values = shlex.split(re.sub(r"^(--[\w-]+)=", r"\1 ", line))
        if option not in _INDEX:
            raise ValueError("is no package, and names no index")
        near = (os.path.join(beside, value) for value in values)
        values = [p if os.path.exists(p) else v for p, v in zip(near, values, strict=True)]
        freeze.index.append("=".join([_INDEX[option], *map(without_credentials, values)]))
        return
    place = _EDITABLE.sub("", line, count=1)
    if place != line or re.match(r"[./~]|[\w+]+://", line):
        name, url = _name_in(place), re.sub(r"^([^#]*)&", r"\1#", _EGG.sub("", place))
    else:
        requirement = _requirement(line)
        if requirement.marker and not requirement.marker.evaluate(markers):
            return
        if not requirement.url:
            _add(freeze, Pin(canonicalize_name(requirement.name), _version(requirement)))
            return
        name, url = requirement.name, requirement.url
    if url.startswith("file:") or not re.match(r"[\w+]+:", url):
        local = os.path.normpath(os.path.join(beside, os.path.expanduser(_path_of(url))))
        if not os.path.isfile(local):
            freeze.folders[line] = local
            return
        url = Path(local).as_uri()
    if not name:
        raise ValueError("does not say which package it is")
    freeze.clones += [canonicalize_name(name)] * (place != line)
    _add(freeze, Pin(canonicalize_name(name), url=without_credentials(url)))


def _name_in(place: str) -> str | None:
    found = _EGG.search(place) or _ARCHIVE.match(place.rpartition("/")[2])
    return found[1] if found else None


def _requirement(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise ValueError("is not of the form NAME==VERSION") from None


def _version(requirement: Requirement) -> str:
    match [(each.operator, each.version) for each in requirement.specifier]:
        case [("==" | "===", version)] if not version.endswith("*"):
            return version
    raise ValueError("does not say which version was installed")


def same_release(one: Pin, other: Pin) -> bool:
    """1.0 is 1.0.0."""
    versions = {canonicalize_version(pin.version or "") for pin in (one, other)}
    return one.url == other.url and len(versions) == 1


def _add(freeze: Freeze, pin: Pin) -> None:
    if pin != _PHANTOM and not same_release(first := freeze.pins.setdefault(pin.name, pin), pin):
        raise ValueError(f"contradicts an earlier line, {first.line}")


def _path_of(url: str) -> str:
    return unquote(urlparse(url).path) if url.startswith("file:") else re.sub(r"\[.*\]$", "", url)
