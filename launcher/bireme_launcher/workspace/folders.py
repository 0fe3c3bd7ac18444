"""Which files of a folder count, and what is in them."""

import hashlib
import os
import stat
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bireme_jobs.errors import InputError
from bireme_jobs.units import parse_size
from bireme_launcher.store.entry import home

IGNORE_FILE = ".biremeignore"
_LARGE = 1 << 20

# By path: the file's status, and its token at that time.
_known: dict[str, tuple[tuple[int, ...], str]] = {}


def patterns(lines: Iterable[str]) -> Any:
    import pathspec

    return pathspec.GitIgnoreSpec.from_lines(lines)


def listed(root: Path) -> list[str]:
    """The files that git would not ignore, in a repository or not."""
    paths = _from_git(root) or list(_by_walking(root, "", ()))
    ours = os.path.relpath(home(), root) + "/"
    # Never source, whether or not somebody thought of ignoring them.
    environments = tuple(p[: -len("pyvenv.cfg")] for p in paths if p.endswith("/pyvenv.cfg"))
    paths = [
        p for p in paths if not p.startswith((ours, *environments)) and "__pycache__/" not in p
    ]
    if (root / IGNORE_FILE).is_file():
        ignored = patterns((root / IGNORE_FILE).read_text(errors="replace").splitlines())
        paths = [path for path in paths if not ignored.match_file(path)]
    return paths


def _from_git(root: Path) -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    environ = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        output = subprocess.run(command, cwd=root, env=environ, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    paths = []
    for path in dict.fromkeys(map(os.fsdecode, output.stdout.split(b"\0")[:-1])):
        if path != "./" and os.path.lexists(root / path / ".git"):  # a submodule
            paths += [os.path.join(path, inner) for inner in _from_git(root / path)]
        elif path != "./":
            paths.append(path)
    return paths


def _by_walking(root: Path, folder: str, rules: Sequence[tuple[str, Any]]) -> Iterator[str]:
    here = root / folder
    if here == home() or (folder and (here / "pyvenv.cfg").exists()):
        return
    try:
        entries = list(os.scandir(here))
        if (here / ".gitignore").is_file():
            lines = (here / ".gitignore").read_text(errors="replace").splitlines()
            rules = [(folder, patterns(lines)), *rules]
    except OSError:
        return
    for entry in entries:
        path = folder + entry.name + "/" * entry.is_dir(follow_symlinks=False)
        verdicts = (rule.check_file(path[len(base) :]).include for base, rule in rules)
        if entry.name == ".git" or next((v for v in verdicts if v is not None), False):
            continue
        yield from _by_walking(root, path, rules) if path.endswith("/") else [path]


def describe(root: Path, paths: Iterable[str], *, quick: bool = False) -> dict[str, str]:
    """A token for each file or link that exists: "file:DIGEST", "exec:DIGEST" or "link:TARGET".

    With `quick`, a large file is known by its size and time, and one that cannot be read counts.
    """
    tokens = {}
    for path in paths:
        full = os.path.join(root, path)
        try:
            status = os.lstat(full)
            if stat.S_ISLNK(status.st_mode) and not (quick and os.path.isfile(full)):
                tokens[path] = f"link:{os.readlink(full)}"
            elif stat.S_ISREG((status := os.stat(full)).st_mode):
                large = quick and status.st_size > _LARGE
                tokens[path] = (
                    f"{status.st_size}:{status.st_mtime_ns}" if large else _token(full, status)
                )
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if not quick:
                raise InputError(
                    f"cannot read {full}: {error.strerror}.", f"List it in {IGNORE_FILE}."
                ) from error
            tokens[path] = "unreadable"
    return tokens


def _token(path: str, status: os.stat_result) -> str:
    mark = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if path not in _known or _known[path][0] != mark:
        content = hashlib.sha256()
        with open(path, "rb") as file:
            while piece := file.read(_LARGE):
                content.update(piece)
        kind = "exec" if status.st_mode & stat.S_IXUSR else "file"
        _known[path] = (mark, f"{kind}:{content.hexdigest()[:40]}")
    return _known[path][1]


def size_limit(variable: str, default: str) -> int:
    try:
        return parse_size(os.environ.get(variable) or default)
    except InputError as error:
        raise InputError(f"{variable}: {error.message}", error.hint) from error


def check_size(root: Path, paths: Iterable[str], limit: int) -> None:
    parts: Counter[str] = Counter()
    for path in paths:
        if os.path.lexists(root / path):
            top, slash, _ = path.partition("/")
            parts[top + slash] += os.lstat(root / path).st_size
    if parts.total() > limit:
        biggest = ", ".join(f"{name} ({_mib(size)})" for name, size in parts.most_common(5))
        raise InputError(
            f"{root} holds {_mib(parts.total())}, and at most {_mib(limit)} is shipped to a "
            f"cluster. Its biggest parts: {biggest}.",
            f"List what the job does not need in {IGNORE_FILE} or .gitignore, keep data on "
            "storage that the nodes share, or raise BIREME_SHIP_LIMIT.",
        )


def _mib(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"
