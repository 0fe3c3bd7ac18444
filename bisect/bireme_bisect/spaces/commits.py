"""A range of commits, each run in a checkout of ours."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from bireme_bisect.check import Check, Objection
from bireme_bisect.git import details, history
from bireme_bisect.git.checkouts import CheckoutPool, Lease
from bireme_bisect.git.command import GitError
from bireme_bisect.git.history import Commits
from bireme_bisect.git.repository import Repository
from bireme_bisect.git.worktree import RevertConflict
from bireme_bisect.isolation.isolator import Isolator
from bireme_bisect.isolation.redirect import Redirect
from bireme_bisect.search import Graph
from bireme_bisect.spaces.space import Choice, Description, SearchSpace, Untestable
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_jobs.bisect_defaults import BisectDefaults
from bireme_jobs.errors import DiskError
from bireme_jobs.spec import JobSpec, setups
from bireme_launcher.store.entry import home

# Beyond this, weighing every commit that needs no build costs more than it saves.
_MOST_SHARING = 2000
_DISK_FULL = re.compile(r"No space left|quota exceeded|unable to write|Read-only file system")


def describe_commit(repository: Repository, commit: str, tip: str) -> Description:
    merge = history.merge_that_brought(repository, commit, tip)
    return Description(
        commit=commit,
        merge=merge,
        details=details.describe(repository, commit),
        merge_details=details.describe(repository, merge) if merge else None,
    )


class CommitSpace(SearchSpace):
    order: Graph
    isolator: Isolator
    commits: Commits

    def __init__(
        self, job: JobSpec, options: BisectDefaults, commits: Commits, redirect: Redirect
    ) -> None:
        self._job, self._options, self._redirect = job, options, redirect
        repository = commits.repository
        self._repository, self.repo = repository, repository.name
        self._load(commits)
        self._lay_out()
        self._checkouts = CheckoutPool(repository, commits.overlay, home())
        self.submodules = self._checkouts.submodules
        self.isolator = Isolator(job, commits, redirect, options)
        # Each slot's checkout, the job aimed at it, and the variables that the job inherits.
        self._slots: dict[TrialSlot, tuple[Lease, JobSpec, Mapping[str, str]]] = {}
        self._warnings = (*commits.overlay.warnings, *redirect.warnings)
        self._subjects: dict[str, str] = {}

    def _load(self, commits: Commits) -> None:
        self.commits, options = commits, self._options
        repository, ends, prefix = commits.repository, commits.ends, commits.prefix
        self.old_ends, self.new_end = ends.old, ends.new
        self._old = (*ends.old, *ends.bases)
        self._parents = history.load_range(
            repository,
            ends.old,
            ends.new,
            first_parent=options.first_parent,
            paths=options.path,
            prefix=prefix,
        )
        self._on_path = set(self._parents)
        if options.path and not history.touches(repository, ends.new, options.path, prefix):
            self._on_path.remove(ends.new)

    def _lay_out(self) -> None:
        self.order = Graph(self._parents.items(), self.new_end, len(self._old))
        named = {*self.old_ends, self.new_end}
        self.skipped = {
            self.point(commit)
            for commit in self.commits.skipped
            if commit not in named and (commit in self._parents or commit in self._old)
        }
        globs = [setup.inputs for setup in setups(self._job).values()]
        inputs = tuple(pattern for patterns in globs for pattern in patterns or ())
        self._builds = self._group_builds(inputs) if globs and None not in globs else {}

    def name(self, point: int) -> str:
        return self.order.commits[point] if point >= 0 else self._old[-1 - point]

    def point(self, name: str) -> int:
        return -1 - self._old.index(name) if name in self._old else self.order.points[name]

    def trial(self, choice: Choice, slot: TrialSlot) -> TrialSpec:
        try:
            if slot not in self._slots:
                lease = slot.resources.enter_context(self._checkouts.lease())
                self._slots[slot] = (lease, *self._redirect.apply(str(lease.root)))
            lease, job, environ = self._slots[slot]
            checkout = lease.move(choice.at, reverting=choice.reverting)
            checkout, environ, sandbox = self.isolator.amend(
                checkout, environ, choice.given, choice.tracing
            )
        except (GitError, OSError) as error:
            if isinstance(error, OSError) or _DISK_FULL.search(str(error)):
                raise DiskError(
                    f"Cannot check out {choice.at[:7]} in {self._checkouts.folder}: {error}",
                    "Free some space, or point BIREME_HOME elsewhere.",
                ) from None
            if isinstance(error, RevertConflict):
                raise
            raise Untestable(error.message) from None
        if lacking := self._redirect.lacking(checkout):
            raise Untestable(f"the commit has no folder {lacking[0]}")
        return TrialSpec(job, checkout, environ, sandbox)

    def describe(self, name: str) -> Description:
        return describe_commit(self._repository, name, self.new_end)

    def subjects(self, names: Collection[str]) -> Mapping[str, str]:
        if unknown := {*names} - self._subjects.keys():
            self._subjects.update(details.subjects(self._repository, sorted(unknown)))
        return self._subjects

    def warnings(self) -> tuple[str, ...]:
        return (*self._warnings, *self._checkouts.submodules.warnings)

    def checks(
        self, culprits: Mapping[str, Sequence[str]], read: Collection[str] | None
    ) -> list[Check]:
        patches = self._checkouts.patch_check(culprits, read)
        if patches and patches.state == "failed":
            hint = "Write a patch that applies on both sides, or narrow the range and leave it out."
            patches = Objection(patches.name, patches.state, patches.detail, hint)
        return [self._checkouts.checkout_check(), *([patches] if patches else [])]

    def off_path(self, name: str) -> bool:
        return name not in self._on_path

    def just_before(self, name: str) -> tuple[str, ...]:
        if not self._options.path or self.off_path(name):
            return ()
        parents = history.real_parents(self._repository, name)
        return parents[:1] if self._options.first_parent else parents

    def include(self, names: Iterable[str]) -> bool:
        before, names = (len(self._parents), self._old), list(names)
        if guesses := [guess for guess in self.commits.older if guess in names]:
            names += [*self._parents, *self._old]
            self._load(self.commits.reaching(guesses[-1]))
        ends = self.commits.ends
        for commit in names:
            if commit not in self._parents and commit not in self._old:
                self._parents = history.with_commit(self._repository, self._parents, ends, commit)
        if grown := (len(self._parents), self._old) != before:
            self._lay_out()
        return grown

    def _group_builds(self, inputs: tuple[str, ...]) -> dict[int, list[int]]:
        """For each point, those that seem to have its build.

        This only steers the search. The launcher decides by content what is really shared.
        """
        touching = history.commits_touching(self._repository, self.old_ends, self.new_end, inputs)
        groups: dict[int, list[int]] = {-1: [-1]}
        for point, commit in enumerate(self.order.commits):
            above = [groups[parent] for parent in self.order.parents(point) or (-1,)]
            same = commit not in touching and all(group is above[0] for group in above)
            groups[point] = above[0] if same else []
            groups[point].append(point)
        return groups

    def ready(self, built: Collection[int]) -> set[int] | None:
        ready = set(built)
        for group in {id(g): g for point in built if (g := self._builds.get(point))}.values():
            if len(group) > self.order.size:
                return None
            ready.update(group[:: 1 + len(group) // _MOST_SHARING])
        return ready
