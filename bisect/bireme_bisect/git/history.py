"""The commits between two ends, by git's own definition."""

import functools
import os
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile

from bireme_bisect.git.dates import resolve_end
from bireme_bisect.git.overlay import Overlay
from bireme_bisect.git.repository import UNSHALLOW, Repository
from bireme_jobs.errors import InputError

GROWTH = 4
"""Each guess costs a flaky failure several runs, and a range twice too long costs only one bit."""
_WILD = re.compile(r"[*?[\\]")


@dataclass(frozen=True)
class Ends:
    """Full hashes. The old side is good or broken, and the new one bad or fixed."""

    old: tuple[str, ...]
    new: str
    # Merge bases that are not among `old`: the search is sound only if they behave like it.
    bases: tuple[str, ...] = ()
    # No old end shares any history with the new one.
    unrelated: bool = False


@dataclass(frozen=True)
class Commits:
    """A range as a bisect's request stores it."""

    repository: Repository
    ends: Ends
    skipped: tuple[str, ...] = ()
    # The caller's folder within the repository, to which `--path` is relative.
    prefix: str = ""
    overlay: Overlay = field(default_factory=Overlay)
    # Where no good commit was given, the old end is a guess. These are the guesses to come, and
    # those that proved too recent.
    older: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()

    def reaching(self, guess: str) -> "Commits":
        """With one of `older` as the old end."""
        at = self.older.index(guess)
        passed = (*self.passed_over, *self.ends.old, *self.older[:at])
        ends = Ends((guess,), self.ends.new)
        return replace(self, ends=ends, older=self.older[at + 1 :], passed_over=passed)


def find_ends(repository: Repository, old: Sequence[str], new: str, flags: tuple[str, str]) -> Ends:
    tip = resolve_end(repository, new, flags[1])
    olds = {resolve_end(repository, revision, flags[0], tip): revision for revision in old}
    if tip in olds:
        raise InputError(
            f"{flags[0]} {olds[tip]} and {flags[1]} {new} are the same commit, {tip[:7]}.",
            "Name two commits that behave differently.",
        )
    _walk.cache_clear()  # a shallow clone may have been deepened since
    # An old end that is a parent within the range is an ancestor, and the walk is needed anyway.
    listed = _walk(repository, "--parents", tip, *(f"^{commit}" for commit in olds), "--")
    if all(f" {commit}" in listed for commit in olds):
        return Ends(tuple(olds), tip, (), unrelated=False)
    bases = merge_bases(repository, tuple(olds), tip)
    if tip in bases:
        later = next(name for c, name in olds.items() if tip in merge_bases(repository, (c,), tip))
        other = "--broken {0} --fixed {1}" if flags[0] == "--good" else "--good {0} --bad {1}"
        sought = "fixed" if flags[0] == "--good" else "broke"
        raise InputError(
            f"The ends are swapped: {flags[1]} {new} is an ancestor of {flags[0]} {later}.",
            f"Swap them, or find the commit that {sought} it with {other.format(new, later)}.",
        )
    return Ends(tuple(olds), tip, tuple(b for b in bases if b not in olds), unrelated=not bases)


def guesses(repository: Repository, new: str, paths: Sequence[str], prefix: str) -> list[str]:
    """Ever older commits on the first-parent line of `new`, the last being its start."""
    git = repository.git
    line = git.run("rev-list", "--first-parent", new, "--").split()
    shallow = repository.shallow_commits()

    def is_cut(old: str) -> bool:
        """A branch that was merged since may reach further back than a shallow clone does."""
        return not shallow.isdisjoint(git.run("rev-list", new, f"^{old}", "--").split())

    line = line[: bisect_left(line, True, key=is_cut)] if shallow else line
    specs = [from_top(path, prefix) for path in paths]
    touching = (
        {*git.run("rev-list", "--first-parent", new, "--", *specs).split()} if paths else None
    )
    steps = [commit for commit in line if touching is None or commit in touching]
    places = takewhile(lambda place: place < len(steps), (GROWTH**n for n in count(1)))
    found = list(dict.fromkeys([*(steps[place] for place in places), line[-1]]))
    if found == [new]:
        raise InputError(
            f"There is no commit before {new[:7]} in which to look for a good one.",
            UNSHALLOW if shallow else "Name a later commit with --bad.",
        )
    return found


@functools.lru_cache(maxsize=1)
def _walk(repository: Repository, *arguments: str) -> str:
    """Kept from `find_ends` until `load_range`, as a long history takes git a second."""
    return repository.git.run("rev-list", *arguments)


def merge_bases(repository: Repository, old: Sequence[str], new: str) -> list[str]:
    return (repository.git.ask("merge-base", "--all", new, *old) or "").split()


def load_range(
    repository: Repository,
    old: Sequence[str],
    new: str,
    *,
    first_parent: bool = False,
    paths: Sequence[str] = (),
    prefix: str = "",
) -> dict[str, tuple[str, ...]]:
    """Each commit that `new` has and no old end has, with its parents among those.

    `new` is always there, and is the only tip, even where it touches none of `paths`. Those are
    relative to the folder `prefix` of the user's tree.
    """
    options = ["--parents", *(["--first-parent"] if first_parent else [])]
    span = [new, *(f"^{commit}" for commit in old)]
    if shallow := repository.shallow_commits():
        cut = shallow.intersection(repository.git.run("rev-list", *span, "--").split())
        if cut:
            raise InputError(
                f"{repository.name} is a shallow clone that lacks part of the range: "
                f"its history stops at {min(cut)[:7]}.",
                UNSHALLOW,
            )
    specs = [from_top(path, prefix) for path in paths]
    listed = _walk(repository, *options, *span, "--", *specs)
    _walk.cache_clear()
    rows = [line.split() for line in listed.splitlines()]
    if not rows:
        raise InputError(
            f"--path: no commit in the range touches {', '.join(paths)}.",
            "Check the spelling: as in git, paths are relative to the current folder.",
        )
    inside = {row[0] for row in rows}
    end = 2 if first_parent else None
    parents = {row[0]: tuple(filter(inside.__contains__, row[1:end])) for row in rows}
    if new not in parents:
        tips = inside.difference(*parents.values())
        parents = {new: tuple(sorted(tips)), **parents}
    return parents


def from_top(pathspec: str, prefix: str) -> str:
    """A pathspec given in the folder `prefix`, which may be gone, as seen from the top."""
    found = re.match(r":\([^)]*\)|:[/!^]*:?", pathspec)
    magic = found[0] if found else ""
    path, words = pathspec[len(magic) :], re.findall(r"\w+|/", magic)
    if prefix in ("", ".") or path.startswith("/") or "top" in words or "/" in words:
        return pathspec
    if _WILD.search(prefix) and "literal" not in words:
        if _WILD.search(path):
            prefix = _WILD.sub(r"\\\g<0>", prefix)
        else:
            # Escapes would make a pattern of it, which no longer covers what a folder holds.
            words += ["exclude"] if magic.strip(":") in ("!", "^") else []
            magic = f":({','.join(['literal', *(word for word in words if word != 'glob')])})"
    return f"{magic}./{os.path.join(prefix, path)}"


def with_commit(
    repository: Repository,
    parents: Mapping[str, tuple[str, ...]],
    ends: Ends,
    commit: str,
) -> dict[str, tuple[str, ...]]:
    """A range that paths narrowed, with `commit` put in its place; unchanged if it is older."""
    git = repository.git
    below = set(git.run("rev-list", commit, *(f"^{old}" for old in ends.old), "--").split())
    if not below:
        return dict(parents)
    below.intersection_update(parents)
    above = set(git.run("rev-list", "--ancestry-path", ends.new, f"^{commit}", "--").split())
    widened = {
        name: (*(p for p in its if p not in below), commit)
        if name in above and above.isdisjoint(its)
        else its
        for name, its in parents.items()
    }
    widened[commit] = tuple(sorted(below.difference(*(parents[name] for name in below))))
    return widened


def listed_commits(repository: Repository, given: Sequence[str], flag: str) -> tuple[str, ...]:
    """`A..B` leaves A out and takes B in, as for `git bisect skip`."""
    commits: list[str] = []
    for text in given:
        dots = "..." if "..." in text else ".."
        left, found, right = text.partition(dots)
        if not found:
            commits.append(repository.resolve(text, flag))
            continue
        span = dots.join(repository.resolve(end or "HEAD", flag) for end in (left, right))
        commits += repository.git.run("rev-list", span, "--").split()
    return tuple(dict.fromkeys(commits))


def commits_touching(
    repository: Repository, old: Sequence[str], new: str, globs: Sequence[str]
) -> set[str]:
    """The commits of the range that change a file that matches, at any depth."""
    paths = [f":(top,glob)**/{glob.strip('/')}{tail}" for glob in globs for tail in ("", "/**")]
    span = [new, *(f"^{commit}" for commit in old)]
    listed = paths and repository.git.ask("rev-list", "--full-history", *span, "--", *paths)
    return set((listed or "").split())


def touches(repository: Repository, commit: str, paths: Sequence[str], prefix: str) -> bool:
    """Whether the commit differs from its first parent in one of `paths`."""
    against = [*real_parents(repository, commit)[:1], commit]
    options = ("-r", "--root", "--no-commit-id", "--name-only")
    specs = [from_top(path, prefix) for path in paths]
    return bool(repository.git.run("diff-tree", *options, *against, "--", *specs))


def real_parents(repository: Repository, commit: str) -> tuple[str, ...]:
    return tuple(repository.git.run("rev-parse", f"{commit}^@").split())


def merge_that_brought(repository: Repository, commit: str, tip: str) -> str | None:
    """The merge by which `commit` reached the first-parent line of `tip`; None if it lies on it."""
    span = (tip, f"^{commit}", "--")
    descendants = set(repository.git.run("rev-list", "--ancestry-path", *span).split())
    line = repository.git.run("rev-list", "--first-parent", "--parents", *span).splitlines()
    for row in reversed(line):
        merge, *parents = row.split()
        if merge in descendants:
            return None if parents[0] == commit else merge
    return None
