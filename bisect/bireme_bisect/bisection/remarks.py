"""What a bisect's runs showed besides its answer: the result's notes and warnings."""

from collections.abc import Iterator

from bireme_bisect.bisection.explain import EVERY_CHANGE, Answer, end_words
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.journal import Request
from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.bisection.verdicts import never_started
from bireme_bisect.search import Verdict
from bireme_bisect.spaces.space import SearchSpace, old_side
from bireme_jobs.units import format_duration


class Remarks:
    def __init__(
        self, request: Request, space: SearchSpace, hypotheses: HypothesisSet, result: BisectResult
    ) -> None:
        self._request, self._options, self._space = request, request.options, space
        self._hypotheses, self._result, self._short = hypotheses, result, result.short
        self._state, self._judged = hypotheses.state, hypotheses.leader.judged
        self._old, self._new = end_words(result.fix)
        self._failing = self._old if result.fix else self._new

    def notes(self, answer: Answer) -> tuple[str, ...]:
        if answer.outcome not in ("found", "ambiguous") or self._options.all:
            return ()
        told: set[str | None] = set()
        notes = []
        for label, note in (*self._replaced(), *self._rivals(), *self._hints()):
            if label not in told:
                told.add(label)
                notes.append(note)
        return (*notes, *self._drift(), *self._path_note(answer))

    def savings(self) -> Iterator[str]:
        """What came of walking back, and of cutting runs short."""
        commits = self._space.commits
        if commits and self._options.walks_back:
            end = self._short(commits.ends.old[0])
            oldest = "" if commits.older else ", where the history starts"
            if oldest and commits.repository.shallow_commits():
                oldest = ", which is all that this shallow clone allows"
            yield f"No good commit was given, so the search went back as far as {end}{oldest}."
        if not self._options.cut_short:
            return
        runs = [j.trial for j in self._judged]
        if cut := [trial for trial in runs if trial.cut]:
            after = format_duration(round(cut[-1].limit or 0, 1))
            yield f"{len(cut):,} of {len(runs):,} runs were cut short, the last after {after}."
        elif self._state.changes:
            yield "No run was cut short: the failure was not seen to come early enough in a run."

    def _replaced(self) -> Iterator[tuple[str | None, str]]:
        hidden = {self._space.name(p) for c in self._state.changes for p in c.candidates}
        for j in self._judged:
            if j.verdict is Verdict.SKIP and j.trial.state == "failed" and j.trial.at in hidden:
                if self._result.fix:
                    story = "The broken end's failure was replaced by another before it passed"
                else:
                    story = "The bad end's failure may have replaced another, seen just before it"
                yield j.label, f"{story}: {j.trial.description.rstrip('.')}. {EVERY_CHANGE}"

    def _rivals(self) -> Iterator[tuple[str | None, str]]:
        """Other failures of the failing end that the passing end does not have."""
        for rival in self._hypotheses.members:
            target, state = rival.target, rival.search.state()
            if rival is self._hypotheses.leader or not target or rival.refuted or rival.blocked:
                continue
            failed = {j.trial.at for j in rival.judged if j.verdict is Verdict.FAIL}
            if state.no_culprit < 0.1 and not failed & self._hypotheses.rules.passing:
                what = target.test or target.failure.message.partition("\n")[0].rstrip(".")
                yield (
                    target.label,
                    f"There may be a second culprit: the {self._failing} end also fails with "
                    f"{what}. Search for that with --match.",
                )

    def _hints(self) -> Iterator[tuple[str | None, str]]:
        for hint in self._hypotheses.leader.search.hints():
            near = self._short(self._space.name(hint.point))
            seen = next((j.trial for j in self._judged if j.label and j.label == hint.label), None)
            if seen and seen.state != "failed":
                continue
            what = f'"{seen.description}" comes or goes' if seen else "the results shift again"
            yield hint.label, f"There may be a second culprit: {what} near {near}. {EVERY_CHANGE}"

    def _drift(self) -> Iterator[str]:
        target = self._hypotheses.leader.target
        if target is None or target.test:
            return
        forms = {
            j.trial.failure.signature: j.trial
            for j in self._judged
            if j.verdict is Verdict.FAIL and j.trial.failure
        }
        forms.pop(target.failure.signature, None)
        for trial in list(forms.values())[:3]:
            yield f"Counted as the same failure, at {self._short(trial.at)}: {trial.description}"

    def _path_note(self, answer: Answer) -> Iterator[str]:
        if answer.outcome == "ambiguous" and self._options.path:
            yield "It may also be a commit between these that --path left out."

    def warnings(self) -> tuple[str, ...]:
        warnings = []
        commits, failure = self._request.commits, self._result.failure
        if commits and commits.ends.unrelated:
            warnings.append("The ends have no history in common.")
        if self._state.outcome and not self._hypotheses.leader.blocked:
            warnings += self._ends_on_trust()
        sought = [j.trial for j in self._judged if j.verdict is Verdict.FAIL]
        if failure and sought and all(never_started(t, self._hypotheses.rules) for t in sought):
            warnings.append(
                f"The failure is that a command or test could not be started (exit code "
                f"{sought[0].exit_code}). If the test is missing from some commits, --pin it."
            )
        return tuple(warnings)

    def _ends_on_trust(self) -> Iterator[str]:
        tried = {j.trial.at for j in self._judged}
        for names, side in ((old_side(self._space), self._old), ([self._space.new_end], self._new)):
            for end in self._hypotheses.untested(names):
                guessed = self._options.walks_back and side == self._old
                if (end in tried or self._state.changes) and not guessed:
                    yield f"{self._short(end)} could not be tested, and is taken to be {side}."
        rules = self._hypotheses.rules
        ends = self._space.old_ends if self._result.fix else (self._space.new_end,)
        sought = [j.trial for j in self._judged if j.verdict is Verdict.FAIL]
        shown = next((trial for trial in sought if trial.at in rules.failing), None)
        if rules.learns and shown and len(self._hypotheses.untested(ends)) == len(ends):
            yield (
                f"The failure sought is that of {self._short(shown.at)}, the nearest to the "
                f"{self._failing} end that could be tested: {shown.description.rstrip('.')}. "
                "If you meant another, name it with --match."
            )
