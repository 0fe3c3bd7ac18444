"""The way down from one culprit: its first stage, and the runs that bear on it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bireme_bisect.bisection.journal import Session
from bireme_bisect.bisection.judged import Basis, Judged
from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.result import Culprit
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.making import CommitMaker
from bireme_bisect.git.submodules import SubmoduleSources
from bireme_bisect.isolation.isolator import Isolator
from bireme_bisect.narrowing.commits import HunkStage
from bireme_bisect.narrowing.layers import LayerStage
from bireme_bisect.narrowing.sites import Site, Workshop
from bireme_bisect.narrowing.stage import Halt, Question, Stage
from bireme_bisect.narrowing.verdicts import sides
from bireme_bisect.search import Mode, Settings
from bireme_bisect.spaces.commits import CommitSpace
from bireme_bisect.spaces.placements import PlacementSpace
from bireme_bisect.spaces.space import SearchSpace
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_launcher.result import RunResult
from bireme_launcher.store.entry import Entry, home
from bireme_launcher.store.runs import read_result
from bireme_launcher.store.trace import read_traces


class Descent:
    def __init__(
        self,
        entry: Entry,
        options: Options,
        session: Session,
        space: SearchSpace,
        basis: Basis,
        culprit: Culprit,
    ) -> None:
        self._entry, self._space, self._basis, self._culprit = entry, space, basis, culprit
        self._session = session
        mode = Mode.DEFAULT if options.metric else Mode(options.mode)
        fix = not options.metric and (culprit.after is None if options.all else options.fix)
        settings = Settings(
            Mode.DETERMINISTIC if options.deterministic else mode, self._session.confidence, fix
        )
        parents = culprit.details.parents if culprit.details else ()
        old = (*parents, *space.old_ends)[0]
        self._question = Question(old, culprit.commit or space.new_end, settings)
        self.judged: list[Judged] = []
        self._first: Stage | Halt
        try:
            self._first = self._begin()
        except Halt as halt:
            self._first = halt

    def _begin(self) -> Stage:
        space, question = self._space, self._question
        if self._culprit.candidates:
            raise Halt("untestable", "It is not known which of these commits to narrow.")
        if isinstance(space, CommitSpace):
            return HunkStage(question, self._top(space), question.old, question.new)
        if isinstance(space, PlacementSpace):
            return LayerStage(
                question.reversed(), space, self._results(question.old), self._results(question.new)
            )
        # Late, since other bisects have no use for what they import.
        from bireme_bisect.narrowing.packages import PackageStage
        from bireme_bisect.spaces.environments import EnvironmentSpace

        assert isinstance(space, EnvironmentSpace)
        workshop = Workshop(self._entry.path, SubmoduleSources(home()), shares_disk=True)
        return PackageStage(question, space, workshop if self._session.narrow else None)

    def _top(self, space: CommitSpace) -> Site:
        def trial(commit: str, slot: TrialSlot, maker: CommitMaker | None) -> TrialSpec:
            return space.trial(replace(self._basis.plain, at=commit), slot)

        folders = (
            folder
            for at in (self._question.old, self._question.new)
            for folder in self._folders(at)
        )
        read = {p for folder in folders for p in Isolator.inside_reads(read_traces(folder))}
        workshop = Workshop(self._entry.path, space.submodules, space.isolator.shares_disk)
        return Site(
            workshop,
            space.commits.repository,
            trial,
            read=read,
            pinned=space.commits.overlay.pinned,
        )

    def _folders(self, at: str) -> list[str]:
        """Of one run for each way in which the bisect's runs of this point ended."""
        numbers = {t.state: t.number for t in reversed(self._basis.runs) if t.at == at}
        return [f"{self._entry.path}/runs/{number}" for number in numbers.values()]

    def _results(self, at: str) -> list[RunResult]:
        entries = (Entry.open(Path(folder)) for folder in self._folders(at))
        return [read_result(entry) for entry in entries if entry]

    @property
    def stages(self) -> list[Stage]:
        return self._first.path if isinstance(self._first, Stage) else []

    def label(self, name: str) -> str | None:
        """An end of one stage is a point of the stage before, which says more about it."""
        return next(filter(None, (stage.label(name) for stage in self.stages)), None)

    def update(self, parts: Sequence[Trial]) -> None:
        """Take in all the runs of parts so far, those of other culprits too."""
        if isinstance(self._first, Stage):
            self.judged = sides(self._basis, self._culprit, self._question, parts)
            self._first.update([(j.trial.at, j.verdict) for j in self.judged if not j.trial.cut])

    def describe(self, limit: Halt) -> Culprit:
        first = self._first
        return (
            first.describe(self._culprit, limit)
            if isinstance(first, Stage)
            else first.on(self._culprit)
        )
