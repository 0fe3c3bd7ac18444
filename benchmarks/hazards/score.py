"""What the bisects' answers add up to."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

Verdict = Literal["right", "wrong", "stop", "crash"]
ANSWERED = 0.9
# More wrong answers than the stated confidences would give this often are too many.
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Score:
    seed: int
    hazards: tuple[str, ...]
    runner: str
    noisy: bool
    verdict: Verdict
    detail: str = ""
    confidence: float | None = None
    # Whether the candidates include the culprit, if there are any.
    lists_truth: bool | None = None
    # The culprit or its parent cannot be tested, so a stop is the best that can be expected.
    hidden: bool = False
    # The user's files that the bisect changed.
    changed: tuple[str, ...] = ()
    runs: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        cost = f"{self.runs:3} runs {self.seconds:5.1f} s"
        lines = [f"{self.seed:4} {self.verdict:5} {cost}  {self.runner:8} {' '.join(self.hazards)}"]
        if self.detail:
            lines.append("(the culprit is hidden) " * self.hidden + self.detail)
        if self.changed:
            lines.append(f"changed {len(self.changed)} of the user's files: {self.changed[0]}")
        return "\n       ".join(lines)


def allowed_wrong(scores: list[Score]) -> int:
    """How many of these answers may be wrong by chance, if their confidences are true."""
    chances = np.ones(1)
    for score in scores:
        if score.confidence is not None:
            chances = np.convolve(chances, [score.confidence, 1 - score.confidence])
    return int(np.searchsorted(chances.cumsum(), 1 - SIGNIFICANCE))


def shortfalls(scores: list[Score]) -> list[str]:
    def seeds(some: list[Score]) -> str:
        return ", ".join(str(score.seed) for score in some)

    found = []
    wrong = [score for score in scores if score.verdict == "wrong"]
    if certain := [score for score in wrong if not score.noisy]:
        found.append(f"deterministic histories were blamed wrongly: {seeds(certain)}")
    allowed = allowed_wrong([score for score in scores if score.noisy])
    if len(unlucky := [score for score in wrong if score.noisy]) > allowed:
        found.append(f"more than {allowed} noisy histories were blamed wrongly: {seeds(unlucky)}")
    if sum(score.verdict in ("right", "wrong") for score in scores) < ANSWERED * len(scores):
        found.append(f"fewer than {ANSWERED:.0%} of the histories got an answer")
    if crashed := [score for score in scores if score.verdict == "crash"]:
        found.append(f"the command crashed or hung: {seeds(crashed)}")
    if changed := [score for score in scores if score.changed]:
        found.append(f"the user's tree, .git or virtualenv was changed: {seeds(changed)}")
    return found


def table(scores: list[Score]) -> str:
    """A history counts in the row of each hazard that it has."""
    rows = {
        "all": scores,
        "deterministic": [score for score in scores if not score.noisy],
        "noisy": [score for score in scores if score.noisy],
    }
    by_kind: dict[str, list[Score]] = {}
    for score in scores:
        for hazard in score.hazards:
            by_kind.setdefault(hazard.partition("/")[0], []).append(score)
    columns = ["histories", *get_args(Verdict), "changed"]
    lines = [" " * 14 + "".join(f"{column:>10}" for column in columns)]
    for title, some in [*rows.items(), *sorted(by_kind.items())]:
        counts = Counter(score.verdict for score in some)
        counts.update(histories=len(some), changed=sum(bool(score.changed) for score in some))
        lines.append(f"{title:14}" + "".join(f"{counts[column]:10}" for column in columns))
    stops = [score for score in scores if score.verdict == "stop"]
    listed = Counter(score.lists_truth for score in stops)
    lines += [
        "",
        f"Stops: {listed[True]} list the culprit as a candidate, {listed[False]} list only others,"
        f" and {listed[None]} list none. In {sum(score.hidden for score in stops)} the culprit or"
        " its parent cannot be tested.",
        f"The stated confidences allow {allowed_wrong(rows['noisy'])} wrong among the noisy ones.",
    ]
    return "\n".join(lines)
