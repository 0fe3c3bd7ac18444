"""Simulated commits, for the tests and the benchmark of the smallest-set search."""

from dataclasses import dataclass

from bireme_bisect.search import Line, Mode, Observation, Search, Settings, Verdict
from bireme_bisect.search.smallest import SetSearch
from bireme_bisect.search.subsets import Changes, subset


@dataclass(frozen=True)
class Commit:
    # For each hunk.
    files: tuple
    guilty: int
    # None: it always fails with the guilty hunks, and every result is trusted.
    q: float | None = None
    p: float = 0.0
    # Pairs in which the first hunk does not build without the second. The search is not told.
    needs: tuple = ()

    def builds(self, some):
        return all(some >> needed & 1 for hunk, needed in self.needs if some >> hunk & 1)

    def fails(self, some, dice):
        return dice.random() < (self.p if self.guilty & ~some else self.q or 1)

    def verdict(self, some, dice):
        if not self.builds(some):
            return Verdict.SKIP
        return Verdict.FAIL if self.fails(some, dice) else Verdict.PASS

    @property
    def answer(self):
        some = self.guilty
        while not self.builds(some):
            some |= subset(needed for hunk, needed in self.needs if some >> hunk & 1)
        return some


def random_commit(dice, hunks, guilty=1, q=None, p=0.0, needs=0, mutual=0):
    """From one file to a file for each hunk, and of very unequal sizes."""
    shares = [dice.paretovariate(1) for _ in range(round(hunks ** dice.random()))]
    files = tuple(sorted(dice.choices(range(len(shares)), shares, k=hunks)))
    pairs = [tuple(dice.sample(range(hunks), 2)) for _ in range(needs + mutual)]
    both = (*pairs, *(pair[::-1] for pair in pairs[needs:]))
    return Commit(files, subset(dice.sample(range(hunks), guilty)), q, p, both)


def narrow(commit, dice, slots=1):
    """The answer, and the runs beyond those that told the two ends apart."""
    changes = Changes(commit.files)
    settings = Settings(Mode.DEFAULT if commit.q else Mode.DETERMINISTIC)
    ends, search = Search(Line(2), settings), SetSearch(changes, settings)
    while not ends.state().outcome:
        (point,) = ends.choose()
        some = changes.whole * (point + 1)
        ends.record(Observation(point, verdict := commit.verdict(some, dice)))
        search.record(Observation(some, verdict))
    runs = 0
    while not search.done:
        chosen = search.choose(slots)
        assert chosen, "it is neither done nor asking for a run"
        for some in chosen:
            search.record(Observation(some, commit.verdict(some, dice)))
        runs += len(chosen)
    return search.best(), runs
