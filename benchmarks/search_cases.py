"""The histories that `search.py` simulates."""

from dataclasses import dataclass, replace

from bireme_bisect.search import Mode


@dataclass(frozen=True)
class Seeding:
    shifting: float = 1.0
    """The share of commits that draw a new offset, of standard deviation 1."""
    kept: float = 0.0
    """How much of the last offset stays when they do."""
    slope: float = 0.0
    noise: float = 0.0
    """From run to run."""
    digits: int = 12

    def offsets(self, rng, commits):
        """For each commit, the old end first."""
        offsets = [rng.gauss(0, 1)]
        for _ in range(commits):
            shifts = rng.random() < self.shifting
            offsets.append(self.kept * offsets[-1] + rng.gauss(0, 1) if shifts else offsets[-1])
        return [offset + self.slope * i for i, offset in enumerate(offsets)]


SEEDED = {
    "seeded": Seeding(),
    "seeded with jitter": Seeding(noise=0.01),
    "half seeded": Seeding(noise=1),
    "seeded and rounded": Seeding(digits=0),
    "seeded, 1 in 5 shifts": Seeding(shifting=0.2),
    "seeded with jitter, 1 in 5 shifts": Seeding(shifting=0.2, noise=0.01),
    "seeded, 1 in 20 shifts": Seeding(shifting=0.05),
    "seeded, shifts add up": Seeding(kept=1),
    "seeded, drifting": Seeding(slope=0.2),
}


@dataclass(frozen=True)
class Known:
    """One earlier result on a share of the commits. Rates of None are those of our own runs."""

    share: float = 1.0
    q: float | None = None
    p: float | None = None
    wrong: float = 0.0
    later: int = 0
    """They show a change so many commits after the culprit."""

    @property
    def name(self):
        parts = [f"known on {self.share:.0%}"]
        parts += [f"from q={self.q:g} p={self.p:g}"] if self.q is not None else []
        parts += [f"{self.wrong:.0%} wrong"] * bool(self.wrong)
        return " ".join(parts + ["of a later change"] * bool(self.later))


CRASHES = {
    "early": lambda rng, age: rng.random() / 10,
    "at any time": lambda rng, age: rng.random(),
    "late near the culprit": lambda rng, age: 0.9 if age < 20 else rng.random() / 10,
}
"""When a run fails, as a share of its length, so many commits after the culprit."""


@dataclass(frozen=True)
class Case:
    mode: Mode = Mode.DEFAULT
    q: float = 1.0
    p: float = 0.0
    step: float = 0.0
    outliers: float = 0.0
    seeded: str = ""
    """How harmless commits move the metric: a key of `SEEDED`. `step` is in units of that."""
    build: int = 0
    slots: int = 1
    commits: int = 256
    trials: int = 500
    ratio: float | None = None
    """The target, as a multiple of git-bayesect's cost."""
    most: float | None = None
    """The target, in runs or rounds."""
    known: Known | None = None
    prior: str = ""
    """Those of "real" regressions, or all that a prior can put on "any commit" or "the child"."""
    crash: str = ""
    """A key of `CRASHES`. Cost is then in whole runs' time."""
    cut_short: bool = False
    curve: bool = False
    """A run reports a noisy curve, and is judged by the mean of `window` last values."""
    window: int = 1
    walks_back: bool = False
    of_plain: float | None = None
    """The target, as a multiple of the cost of `plain`."""

    @property
    def plain(self):
        """The same history, searched with no hint."""
        blind = replace(self, known=None, cut_short=False, window=1, walks_back=False)
        blind = replace(blind, prior="real, unused" * (self.prior == "real"))
        return replace(blind, trials=0, ratio=None, most=None, of_plain=None)

    @property
    def has_culprit(self):
        return self.step != 0 if self.mode is Mode.METRIC else self.q != self.p

    @property
    def name(self):
        parts = [self.mode.value if self.has_culprit else f"no culprit, {self.mode.value}"]
        parts += [f"{self.step:g}σ" if self.mode is Mode.METRIC else f"q={self.q:g} p={self.p:g}"]
        parts += [self.seeded] * bool(self.seeded)
        parts += [f"{self.outliers:.0%} outliers"] * bool(self.outliers)
        parts += [f"build={self.build}"] * bool(self.build)
        parts += [f"{self.slots} slots"] * (self.slots > 1)
        parts += [f"{self.commits} commits"] * (self.commits != 256)
        parts += [self.known.name] if self.known else []
        parts += [f"prior: {self.prior}"] * bool(self.prior)
        parts += [f"crash {self.crash}"] * bool(self.crash) + ["cut short"] * self.cut_short
        parts += [f"curve, window {self.window}"] * self.curve + ["no good end"] * self.walks_back
        return ", ".join(parts)


TRUST, METRIC, EXACT = Mode.TRUST_FAILURES, Mode.METRIC, Mode.DETERMINISTIC
HOW_FLAKY = ((EXACT, 1), (Mode.DEFAULT, 1), (Mode.DEFAULT, 0.3))
RATES = ((0.7, 2000), (0.3, 500), (0.1, 250))
TARGETS = [
    Case(ratio=1.0),
    *(Case(q=q, ratio=0.95, trials=trials) for q, trials in RATES),
    *(Case(q=q, p=0.05, ratio=1.15, trials=1000) for q in (0.7, 0.3)),
    Case(q=0.95, p=0.2, ratio=1.05, trials=2000),
    *(Case(TRUST, q=q, ratio=0.8, trials=trials) for q, trials in RATES),
    *(Case(q=q, build=10, ratio=ratio) for q, ratio in ((0.7, 0.7), (0.3, 0.45))),
    *(Case(q=q, slots=8, most=most) for q, most in ((1, 4), (0.7, 7), (0.3, 16))),
    *(Case(METRIC, step=step, most=most) for step, most in ((1, 145), (2, 42), (4, 19))),
    *(Case(METRIC, step=step, outliers=0.03) for step in (1, 2, 4)),
    *(Case(q=rate, p=rate) for rate in (0, 0.3, 1)),
    Case(METRIC),
    *(
        Case(METRIC, step=step, seeded="seeded", commits=commits, trials=40)
        for commits in (20, 256)
        for step in (0, 1, 2, 4, 8)
    ),
]
HINTED = [
    Case(q=0.3, known=Known(0.25), most=62),
    Case(q=0.3, known=Known(), most=35),
    Case(q=0.3, p=0.05, known=Known(), most=105, trials=300),
    *(Case(TRUST, q=0.3, known=Known(share), trials=300) for share in (0.25, 1)),
    Case(q=0.3, known=Known(wrong=0.1), of_plain=1.2, trials=300),
    *(
        Case(q=q, p=p, known=Known(q=their_q, p=their_p), of_plain=1.2, trials=300)
        for q, p, their_q, their_p in (
            (0.3, 0, 0.6, 0),
            (0.3, 0, 0.1, 0),
            (0.3, 0, 0.7, 0.1),
            (0.3, 0, 0.9, 0),
            (0.3, 0.05, 0.3, 0),
            (0.1, 0, 0.3, 0),
        )
    ),
    Case(q=0.3, known=Known(later=20), of_plain=1.3, trials=300),
    Case(EXACT, known=Known(0.25), trials=300),
    Case(METRIC, step=2, known=Known(), trials=200),
    *(
        Case(q=0.3, crash=crash, cut_short=True, of_plain=most, trials=300)
        for crash, most in zip(CRASHES, (0.4, 1.1, None), strict=True)
    ),
    *(Case(mode, q, prior="real", of_plain=0.8, trials=318) for mode, q in HOW_FLAKY),
    *(Case(mode, q, prior="any commit", of_plain=1.3, trials=300) for mode, q in HOW_FLAKY),
    Case(q=0.3, prior="the child", of_plain=1.3, trials=300),
    Case(q=0.3, p=0.3, prior="any commit", trials=200),
    Case(METRIC, step=0.7, curve=True, window=50, of_plain=0.25, trials=100),
    *(Case(mode, q, walks_back=True, trials=200) for mode, q in HOW_FLAKY),
    Case(METRIC, step=2, walks_back=True, trials=100),
]
OTHERS = [
    *(Case(q=q) for q in (0.9, 0.5, 0.18)),
    *(Case(q=q, p=p) for q, p in ((0.5, 0.02), (0.6, 0.2))),
    *(Case(q=0.5, commits=commits) for commits in (12, 5000)),
    *(Case(TRUST, q=q) for q in (0.9, 0.5, 0.18)),
    Case(q=0.5, build=3),
    Case(q=0.5, build=100),
    Case(q=0.5, slots=3),
    Case(q=0.5, slots=32),
    *(Case(METRIC, step=step) for step in (-1.5, 3, -10, 1000)),
    Case(METRIC, step=-3, outliers=0.1, commits=2000),
    Case(q=0.6, p=0.6, commits=12),
    Case(METRIC, outliers=0.03, commits=12),
    *(
        Case(METRIC, step=step, seeded=seeded, commits=64)
        for seeded in SEEDED
        for step in (0, 3, 10)
    ),
    Case(METRIC, step=4, seeded="seeded", slots=8),
]
