"""From `--good-env` and `--bad-env` to two sets of pins that can really be installed."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from bireme_bisect.git.paths import is_environment
from bireme_bisect.packages import freeze
from bireme_bisect.packages.freeze import Freeze
from bireme_bisect.packages.installer import Installer, InstallError
from bireme_bisect.packages.pins import Environments, Pin
from bireme_jobs.errors import InputError
from bireme_jobs.wording import shorten

_FLAGS = "--good-env", "--bad-env"
_ABOUT = "import platform, sys; print(platform.python_version(), sys._base_executable)"


def markers(python_version: str) -> dict[str, str]:
    short = ".".join(python_version.split(".")[:2])
    return {"python_version": short, "python_full_version": python_version, "extra": ""}


def compare(good: str, bad: str) -> Environments:
    paths = dict(zip(_FLAGS, map(_place, (good, bad)), strict=True))
    venvs = {f: freeze.read_environment(p, f) for f, p in paths.items() if os.path.isdir(p)}
    pythons = [_about(side.python, flag) for flag, side in venvs.items()]
    version, python = (pythons or [_about(shutil.which("python") or shutil.which("python3"))])[-1]
    old, new = (
        venvs.get(f) or freeze.read_freeze(p, f, markers(version)) for f, p in paths.items()
    )
    gaps = [
        f"--good-env has Python {theirs} and --bad-env {version}. Every trial used {version}."
        for theirs, _ in pythons
        if theirs != version
    ]
    gaps += _of_folders(old, new)
    for name in old.pins.keys() & new.pins.keys():
        if freeze.same_release(old.pins[name], new.pins[name]):
            old.pins[name] = new.pins[name]
    index = _joined((*old.index, *new.index))
    gaps += _without_unavailable(Installer(python, index), old, new)
    gaps += [
        f"{name} is an editable clone. Trials installed the commit that its line names, without "
        "your own edits. To use the folder, give the virtualenv in place of the file."
        for name in dict.fromkeys((*old.clones, *new.clones))
        if name in old.pins or name in new.pins
    ]
    folders = dict.fromkeys(filter(os.path.isdir, (*new.folders.values(), *old.folders.values())))
    found = Environments(old.pins, new.pins, python, version, index, tuple(folders), tuple(gaps))
    if not found.changed:
        raise InputError(
            " ".join(["The two environments differ in no package that can be tried.", *gaps]),
            "If your own code changed, search its commits with --good and --bad.",
        )
    return found


def _joined(arguments: Sequence[str]) -> tuple[str, ...]:
    """uv takes one main index. If the files name two, the other is still looked in."""
    mains = [argument for argument in arguments if argument.startswith("--index-url=")]
    demoted = {main: f"--extra-{main[2:]}" for main in mains if main != mains[-1]}
    return tuple(dict.fromkeys(demoted.get(argument, argument) for argument in arguments))


def _place(path: str) -> str:
    """An environment's python stands for it."""
    path = os.path.expanduser(path)
    above, program = os.path.split(path)
    root = os.path.dirname(above) or "."
    return root if program.startswith("python") and is_environment(root) else path


def _about(python: str | None, flag: str = "") -> tuple[str, str]:
    """The version, and the interpreter behind any virtualenv."""
    try:
        said = subprocess.check_output([python or "python3", "-I", "-S", "-c", _ABOUT], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"{flag and f'{flag}: '}{python or 'python3'} does not run: {error}.",
            "Give the output of `pip freeze`, with the Python for the trials first on PATH.",
        ) from None
    version, _, path = said.strip().partition(" ")
    return version, path


def _of_folders(old: Freeze, new: Freeze) -> Iterator[str]:
    for label, folder in {**old.folders, **new.folders}.items():
        name = shorten(label, 200)
        if not os.path.isdir(folder):
            yield f"{name} is an editable or local package that is not here, so it was left out."
        elif folder not in new.folders.values():
            yield (
                f"{name} is an editable or local package of --good-env alone. "
                "Trials imported it only where nothing else has its name."
            )
        else:
            yield (
                f"{name} is an editable or local package. Every trial imported it as it is now, "
                "so a change in it was not searched."
            )


def _without_unavailable(installer: Installer, old: Freeze, new: Freeze) -> list[str]:
    """Where one side's version cannot be had, both get the other's."""
    sides = [side.pins for side in (old, new)]
    released = [[pin for pin in pins.values() if not pin.url] for pins in sides]
    linked = [[pin] for pin in dict.fromkeys(p for pins in sides for p in pins.values() if p.url)]
    lacking = {p: why for pins in (*released, *linked) for p, why in _unavailable(installer, pins)}
    if (all_released := {*released[0], *released[1]}) and all_released <= lacking.keys():
        raise InputError(
            f"The index has none of the packages: {lacking[min(all_released, key=str)]}",
            "Check the index that pip or uv is set to use.",
        )
    gaps = []
    for pin, why in lacking.items():
        usable = [pins[pin.name] for pins in sides if pin.name in pins]
        instead = next((each for each in usable if each not in lacking), None)
        for pins in sides:
            pins.pop(pin.name, None)
            pins.update({pin.name: instead} if instead else {})
        done = f"every trial had {instead.line}" if instead else "it was left out"
        gaps.append(f"{pin.line} cannot be installed, so {done} ({why.rstrip('.')}).")
    return gaps


def _unavailable(installer: Installer, pins: Sequence[Pin]) -> Iterator[tuple[Pin, str]]:
    try:
        if pins:
            installer.check(pins)
    except InstallError as error:
        if not (error.unsatisfiable or pins[0].url):
            raise InputError(
                f"uv cannot use the package index: {error.message}",
                "Check the network, and the index that pip or uv is set to use.",
            ) from None
        if len(pins) == 1:
            absent = "the index does not have it for this Python"
            yield pins[0], shorten(error.message, 200) if pins[0].url else absent
            return
        for half in (pins[: len(pins) // 2], pins[len(pins) // 2 :]):
            yield from _unavailable(installer, half)
