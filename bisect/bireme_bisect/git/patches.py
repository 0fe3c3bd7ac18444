"""The patches of `--patch`, read once and kept with the bisect."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bireme_bisect.git.diffs import BadPatch, parse
from bireme_bisect.git.paths import inside
from bireme_bisect.git.repository import Repository
from bireme_jobs.errors import InputError

_MAKE_ONE = "Make one with `git diff`, `git format-patch` or `diff -u`."


@dataclass(frozen=True)
class Patch:
    # As the user gave it.
    name: str
    # Where its text is kept, within the overlay's folder.
    file: str
    # The commit whose change it is, if it is no file.
    commit: str | None = None
    # The commit whose names for files it uses, from which renames are followed.
    base: str | None = None
    # The caller's folder within the repository, to which those names may be relative.
    prefix: str = ""


def take_patches(
    repository: Repository, names: Sequence[str], cwd: str, folder: Path, within: str
) -> tuple[Patch, ...]:
    """Keep each patch's text in the subfolder `within` of `folder`."""
    patches = []
    tree = repository.tree
    prefix = os.path.relpath(cwd, tree) if tree and inside(cwd, tree) and cwd != tree else ""
    for number, name in enumerate(names, 1):
        file = f"{within}/{number}.patch"
        path = os.path.join(cwd, os.path.expanduser(name))
        is_file, commit = os.path.exists(path) and not os.path.isdir(path), repository.find(name)
        if is_file and commit:
            raise InputError(
                f"--patch {name} is both a file and a revision.",
                f"Write ./{name} for the file, or {commit[:12]} for the commit.",
            )
        if commit:
            base = repository.find(f"{commit}^")
            text, patch = _change(repository, base, commit), Patch(name, file, commit, base)
        elif is_file:
            text, patch = (
                _read(name, path),
                Patch(name, file, None, repository.find("HEAD"), prefix),
            )
        else:
            raise InputError(
                f'--patch: "{name}" is neither a file nor a commit in {repository.name}.',
                "Give one file or one commit for each --patch. Check the spelling, or fetch it.",
            )
        _check(patch, text)
        (folder / within).mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(text)
        patches.append(patch)
    return tuple(patches)


def _change(repository: Repository, base: str | None, commit: str) -> bytes:
    options = ("-r", "-p", "-M", "--binary", "--full-index", "--root", "--no-commit-id")
    shown = ("--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
    return repository.git.read("diff-tree", *options, *shown, *([base] if base else []), commit)


def _read(name: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"--patch {name}: cannot read it: {error.strerror}.") from None


def _check(patch: Patch, text: bytes) -> None:
    try:
        diffs = parse(text)
    except BadPatch as error:
        raise InputError(f"--patch {patch.name} is corrupt: {error}.", _MAKE_ONE) from None
    if diffs:
        return
    if patch.commit:
        raise InputError(f"--patch {patch.name}: this commit changes nothing.", "Name another.")
    if not text.strip():
        hint = "`git diff` leaves out what is staged, and `git diff HEAD` does not."
        raise InputError(f"--patch {patch.name} is empty.", hint)
    hint = "It has colour codes: add --no-color." if b"\x1b[" in text else _MAKE_ONE
    raise InputError(f"--patch {patch.name} holds no unified diff.", hint)
