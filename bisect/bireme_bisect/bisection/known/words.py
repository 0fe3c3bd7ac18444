"""What people and programs call the columns and the results."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from bireme_bisect.bisection.known_results import KnownVerdict

# Where a file has several names of one list, the earliest counts.
_GITHUB_COMMIT = "headsha"
_COMMIT = (
    *("commit", "commitsha", "commithash", "commitid", "gitcommit", "gitsha", "githash"),
    *(_GITHUB_COMMIT, "sha", "sha1", "hash", "revision", "rev"),
)
_RESULT = ("result", "verdict", "outcome", "conclusion", "status")

_PASS = "pass passed passes passing success succeeded successful ok good fixed works working"
_FAIL = "fail failed fails failing failure bad broken timedout timeout"
_SKIP = "skip skipped untestable"
VERDICTS: dict[str, KnownVerdict] = {
    **dict.fromkeys(_PASS.split(), "pass"),
    **dict.fromkeys(_FAIL.split(), "fail"),
    **dict.fromkeys(_SKIP.split(), "skip"),
}
# What CI systems say of a run that tested nothing, or has not ended.
NO_VERDICT = frozenset(
    (
        *("cancelled", "canceled", "aborted", "neutral", "stale", "actionrequired"),
        *("startupfailure", "inprogress", "running", "queued", "pending", "waiting", "requested"),
    )
)
_BETWEEN_WORDS = re.compile(r"[\s_\ufeff\u200b-]+")


@dataclass(frozen=True)
class Columns:
    """Positions in a header."""

    commit: int | None
    result: int | None
    value: int | None
    # The rows are runs of GitHub Actions, whose "skipped" says nothing about the commit.
    github: bool = False
    workflow: int | None = None
    # A column that is needed, and whose name stands twice.
    repeated: str | None = None

    @property
    def complete(self) -> bool:
        return self.commit is not None and (self.result, self.value) != (None, None)


def folded(word: str) -> str:
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", word)).casefold()


def find_columns(header: Sequence[str], metric: str | None) -> Columns:
    names = [folded(name) for name in header]

    def first(*wanted: str) -> int | None:
        return next((names.index(name) for name in wanted if name in names), None)

    commit = first(*_COMMIT)
    value = first(folded(metric), "value") if metric else first("value")
    result = first(*(name for name in _RESULT if value is None or name != names[value]))
    used = (column for column in (commit, result, value) if column is not None)
    repeated = next((header[column] for column in used if names.count(names[column]) > 1), None)
    if commit is not None and names[commit] == _GITHUB_COMMIT:
        if result is not None and names[result] == "conclusion":
            return Columns(commit, result, value, True, first("workflowname", "name"), repeated)
        if value is None and result == first("status"):
            # That says only whether the run has ended.
            return Columns(commit, None, None, github=True)
    if commit is None and first("conclusion", "databaseid", "workflowname") is not None:
        return Columns(None, result, value, github=True)
    return Columns(commit, result, value, repeated=repeated)
