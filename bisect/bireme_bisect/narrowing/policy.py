"""A bisect's part in the trial loop, where it goes on below the culprits that it finds."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bireme_bisect.bisection.asking import Asker
from bireme_bisect.bisection.command_line import command_line
from bireme_bisect.bisection.explain import Answer, unfinished
from bireme_bisect.bisection.interview import Interview
from bireme_bisect.bisection.journal import BisectJournal, failed
from bireme_bisect.bisection.policy import BisectPolicy, Progress
from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.narrowing.descent import Descent
from bireme_bisect.narrowing.stage import Stage
from bireme_bisect.narrowing.summary import with_answers, with_runs
from bireme_bisect.spaces.pair import PairSpace
from bireme_bisect.spaces.space import Choice, SearchSpace
from bireme_bisect.trials.loop import Policy, Status, notify
from bireme_bisect.trials.pool import PoolSpec, RunningTrial
from bireme_launcher.client.launcher import Launcher


def policy_for(
    journal: BisectJournal,
    space: SearchSpace,
    progress: Progress | None,
    asker: Asker | None = None,
) -> Policy[Choice, Trial, BisectResult]:
    narrows = journal.sessions()[-1].narrow or isinstance(space, PairSpace)
    return (NarrowingPolicy if narrows else BisectPolicy)(journal, space, progress, asker)


class NarrowingPolicy(Policy[Choice, Trial, BisectResult]):
    """The bisect comes first. Its answer has passed its checks before any part is run."""

    most_faults = BisectPolicy.most_faults

    def __init__(
        self,
        journal: BisectJournal,
        space: SearchSpace,
        progress: Progress | None,
        asker: Asker | None,
    ) -> None:
        self._journal, self._space, self._progress = journal, space, progress
        self._request, self._session = journal.request(), journal.sessions()[-1]
        self._bisect = BisectPolicy(journal, space, progress, asker)
        self.max_runs, self.max_time = self._bisect.max_runs, self._bisect.max_time
        self._parts = [trial for trial in journal.trials() if trial.narrowing]
        self._interview = (
            Interview(journal, self._title, asker) if self._request.options.ask else None
        )
        # The bisect's own result, once it has one with a culprit.
        self._found: BisectResult | None = None
        self._descents: list[Descent] = []
        # Which stage asked for each name.
        self._askers: dict[str, Stage] = {}
        self._catch_up()

    def _catch_up(self) -> None:
        if not self._bisect.done:
            self._found, self._descents = None, []
        elif self._found is None:
            self._found, basis = self._bisect.conclude(Status(0.0)), self._bisect.basis
            asked = self._journal.entry, self._request.options, self._session, self._space, basis
            self._descents = [Descent(*asked, culprit) for culprit in self._found.culprits]
        parts = self._interview.answered(self._parts) if self._interview else self._parts
        evidence = self._bisect.as_evidence(parts) if self._descents else []
        for descent in self._descents:
            descent.update(evidence)

    @property
    def _stage(self) -> Stage | None:
        return next((s for descent in self._descents for s in descent.stages if not s.done), None)

    def begin(self, launcher: Launcher) -> PoolSpec:
        return self._bisect.begin(launcher)

    @property
    def done(self) -> bool:
        return self._bisect.done and self._stage is None

    def choose(self, count: int, running: Sequence[RunningTrial[Choice]]) -> Sequence[Choice]:
        if (stage := self._stage) is None:
            return self._bisect.choose(count, [t for t in running if not t.point.narrowing])
        live = [t.point.at for t in running if t.point.narrowing and not t.stop.requested]
        names = stage.choose(count, live)
        self._askers.update(dict.fromkeys(names, stage))
        plain = self._bisect.basis.plain
        return [replace(plain, at=name, narrowing=True) for name in names]

    def matters(self, point: Choice) -> bool:
        if (stage := self._stage) is None:
            return not point.narrowing and self._bisect.matters(point)
        return point.narrowing and stage.matters(point.at)

    def run(self, trial: RunningTrial[Choice]) -> Trial:
        if not trial.point.narrowing:
            return self._bisect.run(trial)
        stage = self._askers[trial.point.at]
        return self._bisect.run(trial, lambda choice, slot: stage.trial(choice.at, slot))

    def learn(self, ended: Sequence[Trial]) -> None:
        self._parts += [trial for trial in ended if trial.narrowing]
        if own := [trial for trial in ended if not trial.narrowing]:
            self._bisect.learn(own)
            self._found = None if any(trial.counts for trial in own) else self._found
        self._catch_up()

    def confer(self, stopping: Callable[[], bool]) -> bool:
        if not (interview := self._interview):
            return True
        present = self._bisect.confer(stopping)
        self._catch_up()
        while present and (waiting := interview.unanswered(self._parts)) and self._stage:
            present = interview.ask(waiting[0], stopping)
            self._catch_up()
        return present

    def _title(self, trial: Trial) -> str:
        return self._label(trial.at)

    def _label(self, name: str) -> str:
        return next(filter(None, (descent.label(name) for descent in self._descents)), name)

    def _so_far(self, found: BisectResult, status: Status[Choice]) -> BisectResult:
        request, commits = self._request, self._request.commits
        options = replace(request.options, narrow=self._session.narrow)
        command = command_line(options, commits.ends if commits else None, request.job_words)
        found = replace(found, seconds=status.seconds, command=command)
        return with_runs(found, self._descents, self._parts)

    def publish(self, status: Status[Choice], *, changed: bool, save: bool) -> None:
        if not (self._found and self._descents):
            self._bisect.publish(status, changed=changed, save=save)
            return
        stage, result = self._stage, self._so_far(self._found, status)
        result = replace(
            result,
            state="running",
            left=stage.left if stage else 0,
            running=tuple(self._label(choice.at) for choice in status.running),
            waiting_for=status.waiting_for,
        )
        if result.seeks_set:
            result = replace(result, outcome="inconclusive", culprits=())
        if save:
            self._journal.write_result(result)
        if changed:
            notify(self._progress, result)

    def end(self, status: Status[Choice]) -> BisectResult:
        if not self._descents:
            return self._bisect.end(status)
        cut = None
        if status.error:
            self._parts = [trial for trial in self._journal.trials() if trial.narrowing]
            self._catch_up()
            cut = Answer("inconclusive", "error", status.error.message)
        elif status.limit:
            cut = unfinished(status.limit, self._session, self._journal.entry.id)
        result = self._so_far(self._bisect.conclude(Status(status.seconds)), status)
        result = with_answers(result, self._descents, cut)
        if status.error:
            result = failed(result, status.error)
        elif status.limit == "stopped":
            result = replace(result, state="stopped")
        self._journal.write_result(result)
        return result
