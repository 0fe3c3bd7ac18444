"""A bisect's hints, joined into a prior for its search: known results, suspects and changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bireme_bisect.bisection import signs
from bireme_bisect.bisection.journal import Request
from bireme_bisect.bisection.judged import Judged
from bireme_bisect.bisection.known_results import Known
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.changes import read_changes
from bireme_bisect.git.command import GitError
from bireme_bisect.git.suspects import suspected
from bireme_bisect.isolation.isolator import Isolator
from bireme_bisect.search import Observation, Prior, Settings, Verdict, spans
from bireme_bisect.search.elsewhere import Elsewhere, weigh_known
from bireme_bisect.search.prior import blend
from bireme_bisect.spaces.space import SearchSpace, old_side
from bireme_jobs.wording import counted
from bireme_launcher.store.files import tail
from bireme_launcher.store.trace import read_traces

MOST_READ = 5000
"""The changes of a longer range are not read, as that would take minutes."""
_VERDICTS = {"pass": Verdict.PASS, "fail": Verdict.FAIL}


def _clues(folder: Path, trial: Trial) -> signs.Clues:
    """Of the replica that is blamed, or else the first."""
    logs = sorted(folder.glob("logs/[0-9]*/*.log"))
    blamed = [
        log
        for log in logs
        if trial.failure and log.match(f"{trial.failure.role}.{trial.failure.index}.log")
    ]
    printed = [tail(log, signs.MOST_PRINTED) for log in blamed[-1:] or logs[:1]]
    loaded = Isolator.inside_reads(read_traces(str(folder)))
    return signs.Clues(
        "\n".join([*printed, trial.failure.message if trial.failure else ""]), loaded
    )


class Steering:
    def __init__(self, request: Request, known: Known, space: SearchSpace, folder: Path) -> None:
        self._request, self._options, self._known = request, request.options, known
        self._space, self._folder = space, folder
        self._example: Trial | None = None
        self._signs: list[signs.Sign] = []
        self._elsewhere: Elsewhere | None = None
        self._outside = known.absent
        self._unread: str | None = None
        self._results: list[Observation] = []
        self._suspects: dict[str, set[str]] = {}
        self.prior: Prior | None = None
        # The points that could not be tested elsewhere.
        self.doubted: set[int] = set()

    def learn(self, judged: Sequence[Judged]) -> bool:
        """Take the first run that shows the change as the example. Says whether that is news."""
        shown = (
            j.trial
            for j in judged
            if j.verdict is Verdict.FAIL
            or (j.verdict is Verdict.VALUE and j.trial.at == self._space.new_end)
        )
        example = next(shown, None)
        if not (self._options.priors and example) or example == self._example:
            return False
        self._example = example
        return True

    def lay_out(self, settings: Settings) -> None:
        """Weigh the points as the space has them now."""
        space, commits = self._space, self._space.commits
        if commits is None or not (self._example or self._known.results or self._request.suspects):
            return
        names = [space.name(point) for point in range(space.order.size)]
        self._place_known({*names, *old_side(space)})
        self._suspects = {
            suspect.text: suspected(commits, suspect, first_parent=self._options.first_parent)
            for suspect in self._request.suspects
        }
        named = set[str]().union(*self._suspects.values())
        self._signs = self._read(names)
        self._elsewhere = (
            weigh_known(space.order, self._results, settings) if self._results else None
        )
        self.prior = blend(
            len(names),
            signs.fits([sign.strengths for sign in self._signs]) if self._signs else None,
            np.array([name in named for name in names]),
            self._elsewhere,
        )

    def _place_known(self, inside: set[str]) -> None:
        self._results, self.doubted = [], set()
        self._outside = self._known.absent
        for row in self._known.results:
            if row.commit not in inside:
                self._outside += 1
                continue
            point = self._space.point(row.commit)
            if row.result == "skip":
                self.doubted.add(point)
            elif row.value is not None and (self._options.metric or not row.result):
                self._results.append(Observation(point, Verdict.VALUE, row.value))
            elif row.result:
                self._results.append(Observation(point, _VERDICTS[row.result]))

    def _read(self, names: Sequence[str]) -> list[signs.Sign]:
        example, commits = self._example, self._space.commits
        if example is None or commits is None or len(names) < 3:
            return []
        if commits.repository.config.promisors:
            self._unread = "a partial clone would have to fetch them"
            return []
        if len(names) > MOST_READ:
            self._unread = f"the range has over {MOST_READ:,} commits"
            return []
        clues = _clues(self._folder / "runs" / str(example.number), example)
        changes = read_changes(commits.repository, names, first_parent=self._options.first_parent)
        try:
            return signs.measure(changes, clues)
        except GitError as error:
            self._unread = error.message
            return []

    def reasons(self, point: int) -> tuple[str, ...]:
        """Why the search favoured this point; nothing if it did not."""
        if not self.prior or self.prior.weights[point] * self._space.order.size <= 1:
            return ()
        name = self._space.name(point)
        hunches = (f"--suspect {text}" for text, its in self._suspects.items() if name in its)
        own = self._signs[point].reasons if self._signs else ()
        return (*hunches, *self._known_around(point), *own)

    def _known_around(self, point: int) -> Iterator[str]:
        if not (self._elsewhere and self._elsewhere.points_to(point)):
            return
        if any(o.value is not None for o in self._results):
            yield "the known values shift near it"
            return
        later = self._space.order.descendants(point)
        runs = Counter(spans.holds(later, o.point) for o in self._results)
        failures = (o for o in self._results if o.verdict is Verdict.FAIL)
        failed = Counter(spans.holds(later, o.point) for o in failures)
        without, within = (f"{failed[side]:,} of {runs[side]:,}" for side in (False, True))
        yield f"of the known runs, {without} failed without it and {within} with it"

    def warnings(self) -> Iterator[str]:
        """These are shown at the start, since the work may take hours."""
        if self._options.suspect and not self._options.priors:
            yield "--suspect is not used, since --no-priors turns it off."
        used = self._results or self.doubted
        if self._options.known and not used and not self._options.walks_back:
            yield "--known: none of the results is of a commit in the range."

    def notes(self) -> Iterator[str]:
        if self._options.known:
            total = len(self._known.results) + self._known.absent
            used = total - self._outside if self._known.results else 0
            outside = f"; {total - used:,} outside the range did not" * (used < total)
            yield f"{counted(used, 'known result')} steered the search{outside}."
            yield from self._known.notes
        if self._unread:
            yield f"The commits' changes did not steer the search: {self._unread.rstrip('.')}."
