"""Saying why a bisect has no single answer."""

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bireme_bisect.bisection.command_line import command_line
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.journal import Request, Session
from bireme_bisect.bisection.result import BisectOutcome, BisectResult
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import never_started
from bireme_bisect.git.history import Ends
from bireme_bisect.git.repository import UNSHALLOW
from bireme_bisect.search import Outcome, Reason, Verdict
from bireme_bisect.spaces.space import SearchSpace, old_side
from bireme_jobs.units import format_duration

_FLAKY = "If the failure comes and goes, leave out --deterministic."
_FLAKY_IF_ASKED = "If the failure comes and goes, add --trust-failures."
EVERY_CHANGE = "--all finds every change in the range."


@dataclass(frozen=True)
class Answer:
    outcome: BisectOutcome
    reason: str | None = None
    message: str | None = None
    hint: str | None = None


def end_words(fix: bool) -> tuple[str, str]:
    """What the old end and the new are called."""
    return ("broken", "fixed") if fix else ("good", "bad")


def unfinished(limit: str, session: Session, identity: str) -> Answer:
    resume = f"bireme resume {identity}"
    if limit == "stopped":
        return Answer("inconclusive", limit, "Stopped.", f"Run `{resume}` to continue.")
    spent = f"{session.max_runs} runs"
    if limit == "max_time":
        spent = format_duration(round(session.max_time or 0, 3))
    return Answer(
        "inconclusive",
        limit,
        f"The budget of {spent} is spent.",
        f"`{resume}` grants as much again; --max-runs and --max-time set other totals.",
    )


class Explainer:
    def __init__(
        self,
        request: Request,
        space: SearchSpace,
        session: Session,
        hypotheses: HypothesisSet,
        result: BisectResult,
    ) -> None:
        self._request, self._options, self._space = request, request.options, space
        self._session, self._hypotheses, self._result = session, hypotheses, result
        self._state, self._judged = hypotheses.state, hypotheses.leader.judged
        self._old, self._new = end_words(result.fix)
        self._failing = self._old if result.fix else self._new
        self._things = "values" if result.key else "commits"

    def answer(self, limit: str | None) -> Answer:
        """`limit` is what cut the bisect short, if it had work left."""
        state = self._state
        if limit:
            return unfinished(limit, self._session, self._result.id)
        if blocked := self._hypotheses.leader.blocked:
            return self._untestable_end(blocked)
        if state.outcome is Outcome.FOUND:
            return self._off_the_path() or Answer("found")
        if state.reason is Reason.UNTESTED_OLD_END:
            return self._may_be_older()
        if state.reason is Reason.SCATTER:
            return Answer("inconclusive", "noise_between_commits", *self._scatter())
        if state.outcome is Outcome.AMBIGUOUS:
            if self._space.order.new_end in (
                c.point for c in state.candidates
            ) and self._hypotheses.untested([self._space.new_end]):
                return self._at_the_new_end()
            count = max(len({point for c in state.changes for point in c.candidates}), 2)
            return Answer(
                "ambiguous",
                "skips",
                f"Untestable {self._things} hide the change: it is one of "
                f"{count if self._options.all else state.left}.",
                "Make them testable (--patch applies a fix, and --pin brings a file from today), "
                "or judge by their diffs."
                if self._result.repo
                else "The other failures below say why they could not be tested.",
            )
        if state.outcome is Outcome.NOT_REPRODUCED and state.reason:
            message, hint = self._not_reproduced()
            advice = self._space.advice(swapped=state.reason is Reason.SWAPPED)
            return Answer("not_reproduced", state.reason.value, message, advice or hint)
        if state.reason is Reason.CONTRADICTION:
            return Answer("inconclusive", "contradiction", *self._contradiction())
        return Answer(
            "inconclusive",
            "untestable",
            f"None of the {self._things} that could settle it can be tested.",
            "The other failures below say why.",
        )

    def _why_untested(self, ends: Collection[str]) -> str:
        runs = (j.trial for j in reversed(self._judged) if j.trial.at in ends)
        return next((f" ({run.description.rstrip('.')})" for run in runs), "")

    def _may_be_older(self) -> Answer:
        ends, rules = self._hypotheses.untested(old_side(self._space)), self._hypotheses.rules
        runs = (j.trial for j in self._judged if j.trial.at in ends)
        lacking = next((run for run in runs if never_started(run, rules)), None)
        hint = self._missing(lacking) if lacking else self._further_back()
        return Answer(
            "inconclusive",
            "untestable_end",
            f"{self._shorts(ends)}, on the {self._old} side, cannot be tested"
            f"{self._why_untested(ends)}, "
            f"and no testable {self._things} after it show that it is {self._old}. "
            "The change is among the candidates, or older than the range.",
            hint or f"Give an older {self._old} end that can be tested.",
        )

    def _further_back(self) -> str | None:
        """What to do once a walk back has come to the end of a shallow clone."""
        commits = self._space.commits
        at_its_end = commits and self._options.walks_back and not commits.older
        return (
            UNSHALLOW if commits and at_its_end and commits.repository.shallow_commits() else None
        )

    def _at_the_new_end(self) -> Answer:
        return Answer(
            "ambiguous",
            "skips",
            f"The {self._new} end, {self._short(self._space.new_end)}, cannot be tested"
            f"{self._why_untested([self._space.new_end])}, and the "
            f"nearest testable {self._things} do not have the change. If that end is {self._new}, "
            "the change is among the candidates.",
            f"Give a later {self._new} end that can be tested, or make this one testable.",
        )

    def _scatter(self) -> tuple[str, str]:
        state, thing = self._state, self._things[:-1]
        repeats = "is the same on repeats but differs"
        hint = "Vary the job's seed from run to run, so that repeats average this out."
        if state.noise:
            repeats = f"varies by about {state.noise:.2g} on repeats, and also differs"
            hint = "If the job has a fixed seed, vary it from run to run, so that repeats average."
        by = f" by about {state.scatter:.2g}" if state.scatter else ""
        return (
            f"{self._result.metric} {repeats} from {thing} to {thing}{by}. No step stands out "
            "from that, and more runs would not change it.",
            hint if self._options.all else f"{hint} If it has a few real steps, use --all.",
        )

    def _untestable_end(self, trial: Trial) -> Answer:
        side = self._new if trial.at == self._space.new_end else self._old
        end = f"The {side} end, {self._short(trial.at)},"
        hint = f"Choose another {side} end. `bireme logs {self._run(trial)}` shows its output."
        rules = self._hypotheses.rules
        if trial.state == "failed" and self._options.match and side == self._failing:
            message = f"{end} fails, but its logs do not match {self._options.match}"
            hint = f"Check the expression against `bireme logs {self._run(trial)}`."
        elif side == self._old and self._result.repo and never_started(trial, rules):
            message = f"{end} cannot start the test"
            hint = self._missing(trial)
            if self._result.fix and not rules.metric:
                hint += " If this is the failure that was fixed, name it with --match."
        elif trial.state == "failed" and rules.metric:
            message = f"{end} fails, and a failed run gives no value of {self._result.metric}"
            hint = (
                "To find where it started or stopped failing, leave out --metric. To follow the "
                "number, have the command exit 0. "
                f"`bireme logs {self._run(trial)}` shows its output."
            )
        elif trial.state == "failed" and rules.learns and not self._cut_off(trial):
            message = f"{end} fails too, but in another way"
            hint = (
                f"{self._missing(trial)} To find where one failure replaced the other, use --all."
            )
        else:
            message = f"{end} cannot be tested"
        if all(j.trial.state == "untestable" for j in self._judged):
            tried = len({j.trial.at for j in self._judged})
            message = f"None of the {tried} {self._things} tried can be tested. {message}"
            hint = f"Check the command and its setup. {self._missing(trial)}"
        if trial.state == "succeeded":
            hint = f"Check the metric's pattern against `bireme logs {self._run(trial)}`."
        elif trial.failure is None and trial.state != "untestable":
            hint = f"Choose another {side} end."
        return Answer("inconclusive", "untestable_end", f"{message}: {trial.description}", hint)

    def _cut_off(self, trial: Trial) -> bool:
        """Whether it failed before the sought test had its turn."""
        return any(j.unrun for j in self._judged if j.trial.number == trial.number)

    def _missing(self, trial: Trial) -> str:
        """The commonest cause of an end that fails for no fault of its own."""
        logs = f"`bireme logs {self._run(trial)}` shows its output."
        if self._result.repo is None:
            return logs
        return (
            f"{logs} Commits lack what git ignores and what came later: "
            "build with --setup, and bring a newer test with --pin."
        )

    def _not_reproduced(self) -> tuple[str, str]:
        state, result = self._state, self._result
        old, new = self._shorts(self._space.old_ends), self._short(self._space.new_end)
        if state.reason is Reason.OLD_END_CHANGED:
            return self._old_end_changed(self._space.name(state.points[0]))
        if state.reason is Reason.SWAPPED:
            was, now = ("passes", "fails") if result.fix else ("fails", "passes")
            flags = "--good {} --bad {}" if result.fix else "--broken {} --fixed {}"
            return (
                f"The ends are swapped: the {self._old} end, {old}, {was} "
                f"and the {self._new} end, {new}, {now}.",
                "Give the good value first."
                if result.key
                else f"To find the commit that {'broke' if result.fix else 'fixed'} it, use "
                f"{flags.format(self._short(self._space.old_ends[0]), new)}.",
            )
        if result.metric:
            level = f" (about {state.old:.4g})" if state.old is not None else ""
            return (
                f"Both ends behave alike: {result.metric} is the same at {old} and {new}{level}.",
                "Check that the job runs the code under test, or try a wider range.",
            )
        if self._options.all:
            return (
                f"Both ends behave alike, and nothing was seen to change between {old} and {new}.",
                "Check that the job runs the code under test.",
            )
        failed = next((j.trial for j in self._judged if j.verdict is Verdict.FAIL), None)
        if state.reason is Reason.ALIKE and failed:
            how = "" if self._options.deterministic else " about as often"
            return (
                f"Both ends behave alike: {old} and {new} both fail{how}, "
                f"with: {failed.description}",
                self._further_back() or self._missing(failed),
            )
        passes = sum(j.trial.at in self._hypotheses.rules.failing for j in self._judged)
        ruled_out = ""
        if state.ruled_out is not None and not self._options.deterministic:
            ruled_out = (
                f" In {passes} runs it never showed the failure, which rules out rates of "
                f"{state.ruled_out:.1%} and more."
            )
        advice = "Check that the job exits with an error on failure, and runs the commit's code."
        if self._options.deterministic:
            advice = _FLAKY_IF_ASKED if self._options.ask else _FLAKY
        if result.fix and result.repo:
            advice += " If the test came with the fix, give it to every commit with --pin PATH."
        return (
            f"Both ends behave alike: the {self._failing} end, {old if result.fix else new}, "
            f"passes too.{ruled_out}",
            advice,
        )

    def _old_end_changed(self, commit: str) -> tuple[str, str]:
        short, goods = self._short(commit), self._shorts(self._space.old_ends)
        if commit in self._space.old_ends:
            return (
                f"One of the {self._old} ends, {short}, behaves like the {self._new} end.",
                "Leave it out.",
            )
        first = self._short(self._space.old_ends[0])
        if self._result.fix:
            return (
                f"The merge base, {short}, passes: the failure came in on the way to {goods}, "
                "and the fixed end never had it.",
                f"Find where with --good {short} --bad {first}.",
            )
        return (
            f"The merge base, {short}, is already bad: the change is a fix on the good side, "
            f"between it and {goods}, which the bad end lacks.",
            f"Find the fix with --broken {short} --fixed {first}, or give an older --good.",
        )

    def _contradiction(self) -> tuple[str, str]:
        first, *rest = (self._short(self._space.name(p)) for p in self._state.points or (-1,))
        if len(rest) == 2:
            return (
                f"{first} and {rest[0]} behave like the {self._new} end, but {rest[1]}, where "
                "their branches part, does not. So each branch has a cause of its own, as after "
                "a cherry-pick.",
                f"Bisect each branch, with {first} and then {rest[0]} as the {self._new} end.",
            )
        if self._options.mode in ("default", "metric"):
            return (
                f"{first} behaves like the {self._new} end on every repeat, and the later "
                f"{rest[0]} never does. The result differs from commit to commit in a way that no "
                "single change explains.",
                f"If the job has a fixed seed, vary it from run to run. {EVERY_CHANGE}",
            )
        trust = "--deterministic" if self._options.deterministic else "--trust-failures"
        if not rest or rest[0] == first:
            return f"{first} gave results that contradict {trust}.", f"Leave out {trust}."
        return (
            f"{first} behaves like the {self._new} end, but the later {rest[0]} does not.",
            f"If the failure comes and goes, leave out {trust}. {EVERY_CHANGE}",
        )

    def _off_the_path(self) -> Answer | None:
        """A commit that `--path` leaves out stands for all since the last that it allows."""
        space = self._space
        point = next(
            (c.point for c in self._state.changes if space.off_path(space.name(c.point))), None
        )
        if point is None:
            return None
        commit, parents = space.name(point), tuple(map(space.name, space.order.parents(point)))
        ends = Ends(parents or space.old_ends, commit)
        options = dataclasses.replace(
            self._options, path=(), suspect=(), good=ends.old * (not self._options.fix)
        )
        command = command_line(options, ends, self._request.job_words)
        return Answer(
            "inconclusive",
            "outside_path",
            f"{'A' if self._options.all else 'The'} change is in a commit that does not touch "
            f"{', '.join(self._options.path)}: after {self._shorts(ends.old)}, and no later "
            f"than {self._short(commit)}.",
            f"Go on without --path: {command}",
        )

    def _short(self, at: str) -> str:
        return self._result.short(at)

    def _shorts(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._short, names))

    def _run(self, trial: Trial) -> str:
        return f"{self._result.id}.{trial.number}"
