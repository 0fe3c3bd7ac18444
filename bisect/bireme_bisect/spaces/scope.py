"""What a bisect ranges over, commits or values, and the search's points by name."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from bireme_bisect.bisection.journal import Commits, Request
from bireme_bisect.git.history import (
    commits_touching,
    load_range,
    real_parents,
    touches,
    with_commit,
)
from bireme_bisect.search import Graph, Line
from bireme_bisect.spaces.values import parse_over
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import with_overrides
from bireme_jobs.spec import JobSpec

# Beyond this, weighing every commit that needs no build costs more than it saves.
_MOST_SHARING = 2000


class CommitScope:
    def __init__(self, request: Request, commits: Commits) -> None:
        options, ends = request.options, commits.ends
        self.repository = commits.repository
        self.old_ends, self.new_end = ends.old, ends.new
        self._old = (*ends.old, *ends.bases)
        self.parents = load_range(
            self.repository,
            ends.old,
            ends.new,
            first_parent=options.first_parent,
            paths=options.path,
            prefix=commits.prefix,
        )
        self._request, self._commits = request, commits
        self._on_path = set(self.parents)
        if options.path and not touches(self.repository, ends.new, options.path, commits.prefix):
            self._on_path.remove(ends.new)
        self._lay_out()

    def _lay_out(self) -> None:
        request, commits, ends = self._request, self._commits, self._commits.ends
        self.space = Graph(self.parents.items(), ends.new, len(self._old))
        named = {*ends.old, ends.new}
        self.skipped = {
            self.point(commit)
            for commit in commits.skipped
            if commit not in named and (commit in self.parents or commit in self._old)
        }
        setup = request.job.setup
        self._builds = (
            self._group_builds(setup.inputs) if setup and setup.inputs is not None else {}
        )

    def off_path(self, commit: str) -> bool:
        """Whether it is searched although `--path` leaves it out."""
        return commit not in self._on_path

    def just_before(self, commit: str) -> tuple[str, ...]:
        """The commits that must behave like the old end before `--path` may blame this one."""
        options = self._request.options
        if not options.path or self.off_path(commit):
            return ()
        return real_parents(self.repository, commit)[: 1 if options.first_parent else None]

    def take_in(self, commits: Iterable[str]) -> bool:
        """Search these too, which renumbers the points. Says whether any was new."""
        size = len(self.parents)
        for commit in commits:
            if commit not in self.parents and commit not in self._old:
                ends = self._commits.ends
                self.parents = with_commit(self.repository, self.parents, ends, commit)
        if grown := len(self.parents) > size:
            self._lay_out()
        return grown

    def name(self, point: int) -> str:
        return self.space.commits[point] if point >= 0 else self._old[-1 - point]

    def point(self, name: str) -> int:
        return -1 - self._old.index(name) if name in self._old else self.space.points[name]

    def _group_builds(self, inputs: tuple[str, ...]) -> dict[int, list[int]]:
        """For each point, those that seem to have its build.

        This only steers the search. The launcher decides by content what is really shared.
        """
        touching = commits_touching(self.repository, self.old_ends, self.new_end, inputs)
        groups: dict[int, list[int]] = {-1: [-1]}
        for point, commit in enumerate(self.space.commits):
            above = [groups[parent] for parent in self.space.parents(point) or (-1,)]
            same = commit not in touching and all(group is above[0] for group in above)
            groups[point] = above[0] if same else []
            groups[point].append(point)
        return groups

    def ready(self, built: Collection[int]) -> set[int] | None:
        """The points that need no build once `built` have theirs. None: all of them."""
        ready = set(built)
        for group in {id(g): g for point in built if (g := self._builds.get(point))}.values():
            if len(group) > self.space.size:
                return None
            ready.update(group[:: 1 + len(group) // _MOST_SHARING])
        return ready


class ValueScope:
    """`KEY=LOW..HIGH` or `KEY=V1,V2,...`. A range is never listed, however wide."""

    def __init__(self, job: JobSpec, over: str) -> None:
        self._job = job
        self.key, self._values = parse_over(over)
        values = self._values
        # `len` overflows on a wide range.
        count = abs(values.stop - values.start) if isinstance(values, range) else len(values)
        if count < 2:
            raise InputError(
                f"--over: {over} has only one value.", "Give a good one first and a bad one last."
            )
        self.space = Line(count)
        self.skipped: set[int] = set()
        self.old_ends, self.new_end = (self.name(-1),), self.name(self.space.new_end)
        checked = (*self.old_ends, self.new_end) if isinstance(values, range) else values
        jobs = [self.job(value) for value in checked]
        self._one_build = all(job.setup == jobs[0].setup for job in jobs)

    def name(self, point: int) -> str:
        return str(self._values[point + 1])

    def point(self, name: str) -> int:
        values = self._values
        return (values.index(int(name)) if isinstance(values, range) else values.index(name)) - 1

    def off_path(self, value: str) -> bool:
        return False

    def job(self, value: str) -> JobSpec:
        try:
            return with_overrides(self._job, [f"{self.key}={value}"])
        except InputError as error:
            raise InputError(error.message.replace("--set ", "--over ", 1), error.hint) from None

    def ready(self, built: Collection[int]) -> set[int] | None:
        return None if self._one_build else set(built)


Scope: TypeAlias = CommitScope | ValueScope


def open_scope(request: Request) -> Scope:
    if request.commits:
        return CommitScope(request, request.commits)
    return ValueScope(request.job, request.options.over or "")
