"""What one history is made of. Hazards fill it in, and nothing here touches the disk.

Every project is a package, `tariff`, whose `fee(100)` should be 3. The culprit makes it 4. Most
hazards add a step to `fee` that changes nothing in a faithful checkout, and that elsewhere raises
or, worse, makes the fee too high, just as the culprit does.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from textwrap import dedent

from .graph import Commits, Graph

Files = dict[str, str | bytes]


class Unfit(Exception):
    """A hazard has no fair place in this history, so another is drawn."""


@dataclass
class Test:
    """The test that the culprit breaks, as one commit has it."""

    file: str = "tests/test_fee.py"
    group: str = "TestFee"
    name: str = "test_standard_rate"
    # A key of `project.MARKS`, or "absent".
    mark: str | None = None


@dataclass
class Commit:
    files: Files = field(default_factory=dict)
    # Code that sets `rate`. Without it the rate is a literal.
    rate: str | None = None
    # Code that may change `cents`.
    steps: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    test: Test = field(default_factory=Test)
    # Whether the package has a syntax error, and whether an unrelated test fails.
    broken: bool = False
    other_fails: bool = False


@dataclass
class Plan:
    rng: Random
    top: Path
    graph: Graph
    culprit: int
    # The commit that the user has checked out.
    head: int
    runner: str
    package: str
    # Whether a hazard may hide the culprit or its parent, which leaves no way to an answer.
    may_hide: bool
    hazards: list[str]
    noisy: bool
    commits: list[Commit]
    # The commits at which the test does not get to show whether the fee is right.
    hidden: set[int] = field(default_factory=set)

    # The repository.
    ignored: list[str] = field(default_factory=lambda: ["__pycache__/", ".pytest_cache/"])
    object_format: str = "sha1"
    # Options for `git clone`, if the user's repository is a clone of `upstream`.
    clone: list[str] | None = None
    linked_worktree: bool = False
    config: dict[str, str] = field(default_factory=dict)
    git_files: Files = field(default_factory=dict)
    lfs_objects: Files = field(default_factory=dict)
    # A commit that `--patch` names, which must change nothing but `compat.py`.
    fix: int | None = None

    # The user's machine. Paths are relative to the tree, and commands run in it.
    local_files: Files = field(default_factory=dict)
    # What anyone must do to test a commit, and what only leaves stale products behind.
    preparations: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    patches: list[Path] = field(default_factory=list)

    # The command line.
    repo: str | None = None
    flags: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    wrappers: list[str] = field(default_factory=list)
    fail_fast: bool = False

    @property
    def tree(self) -> Path:
        return self.top / "work" / "project"

    @property
    def upstream(self) -> Path:
        return self.top / "upstream.git"

    @property
    def venv(self) -> Path:
        return self.top / "venv"

    @property
    def bad(self) -> Commits:
        return self.graph.since(self.culprit)

    @property
    def decisive(self) -> Commits:
        """The commits whose results prove who the culprit is."""
        return frozenset({self.culprit, *self.graph.parents[self.culprit]})

    def at(self, commits: Iterable[int] | None = None) -> list[Commit]:
        return self.commits if commits is None else [self.commits[n] for n in sorted(commits)]

    def put(self, path: str, content: str | bytes, commits: Commits | None = None) -> None:
        for commit in self.at(commits):
            commit.files[path] = content

    def put_rate(self, path: str, template: str) -> None:
        """Keep the rate, and so the bug, in this file."""
        self.put(path, template.format(rate=3))
        self.put(path, template.format(rate=4), self.bad)

    def read_rate(self, code: str, commits: Commits | None = None) -> None:
        for commit in self.at(commits):
            commit.rate = dedent(code).strip()

    def step(self, code: str, commits: Commits | None = None) -> None:
        for commit in self.at(commits):
            commit.steps.append(dedent(code).strip())

    def attribute(self, line: str, commits: Commits | None = None) -> None:
        for commit in self.at(commits):
            commit.attributes.append(line)

    def ignore(self, pattern: str, files: Files | None = None) -> None:
        self.ignored.append(pattern)
        self.local_files.update(files or {})

    def onset(self) -> Commits:
        """The commits from an innocent one on, which is the one that a careless bisect blames.

        It mostly comes before the culprit, since a later one hides fewer passes."""
        innocent = self.graph.commits - {0, self.culprit}
        earlier = innocent - self.bad
        among = earlier if earlier and self.rng.random() < 0.75 else innocent
        return self.graph.since(self.rng.choice(sorted(among)))

    def stretch(self, within: Commits | None = None) -> Commits:
        """Commits between the ends for a hazard to hide."""
        inside = (within or self.graph.commits) - {0, self.graph.last}
        fitting = [
            stretch
            for stretch in self.graph.stretches()
            if stretch <= inside
            and len(stretch) <= len(self.commits) // 2
            and bool(stretch & self.decisive) == self.may_hide
        ]
        if not fitting:
            raise Unfit
        # Of two the longer, which a search is more likely to step on.
        return self.hide(max(self.rng.choices(fitting, k=2), key=len))

    def hide(self, commits: Commits) -> Commits:
        if commits & self.decisive and not self.may_hide:
            raise Unfit
        self.hidden |= commits
        return commits

    def add_test_later(self) -> None:
        """The test comes in at a commit that passes it."""
        shared = frozenset.intersection(*(self.graph.ancestors[n] for n in self.decisive)) - {0}
        if not shared:
            raise Unfit
        without = self.graph.commits - self.graph.since(self.rng.choice(sorted(shared)))
        for commit in self.at(self.hide(without)):
            commit.test.mark = "absent"
