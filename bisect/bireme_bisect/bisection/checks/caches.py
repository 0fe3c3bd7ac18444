"""Whether one commit's results can have reached another's runs through a file outside the tree."""

import os
import re
from collections.abc import Iterable

from bireme_bisect.bisection.checks.runs import TracedRuns, some
from bireme_bisect.check import Check, Objection
from bireme_bisect.git.paths import inside
from bireme_launcher.builds.heuristics import download_caches

_NAME = "caches"
# The traces of so many commits are searched for what they left behind.
_MOST_COMMITS = 40
_IN_A_CACHE = re.compile(r"(?<![a-z])caches?(?![a-z])[^/]*/", re.I)
# Installed software, and what its own tools keep by content or by version.
_NO_RESULT = re.compile(
    r"^/(usr|var/cache|etc)/|-packages/|/lib/python|/bin/|pyvenv\.cfg$|__pycache__/|\.pytest_cache/"
    r"|/\.?(huggingface/hub|torch/hub|keras|triton|nv|fontconfig|matplotlib|torchinductor_\w+)/"
)


def caches_check(runs: TracedRuns) -> Check:
    if runs.gap:
        return Check(_NAME, "unchecked", f"What runs share is unknown, since {runs.gap}.")
    ends = runs.commits.ends
    outside = {at: _outside(runs, at) for at in runs.near or [ends.new, *ends.old]}
    cached = _cached(runs, set().union(*outside.values()))
    for culprit in runs.culprits:
        fails, passes = runs.sides(culprit)
        failing = {path for at in fails for path in outside[at]}
        passing = {path for at in passes for path in outside[at]}
        begun = (failing - passing) & cached
        if first := begun | runs.made_afresh(passing - failing, fails):
            return Objection(
                _NAME,
                "failed",
                f"{culprit[:7]} changes whether the job reads {some(first)}, which an earlier run "
                "left there. So it may only expose another commit's result.",
                "Have the command delete it first, or keep it in the checkout. If you know that it "
                "suits every commit, add --no-sandbox.",
            )
    if cached:
        return Check(
            _NAME,
            "unchecked",
            f"Runs read {some(cached)}, which an earlier run left there. "
            "If it depends on the commit, have the command delete it first.",
        )
    return Check(_NAME, "ok", "No run was seen to read what an earlier one left behind.")


def _cached(runs: TracedRuns, paths: Iterable[str]) -> set[str]:
    """Those of the paths that an earlier run left.

    The user's own runs are not traced, so what they left is known only by its folder's name.
    """
    tried = [*dict.fromkeys(trial.at for trial in runs.trials)][:_MOST_COMMITS]
    written = set().union(*(t.replicas.written for at in tried for t in runs.traces(at)))
    home = os.environ.get("XDG_CACHE_HOME")
    # The whole project may lie in a folder of such a name.
    around = os.path.dirname(runs.local.tree) or "/"

    def is_cached(path: str) -> bool:
        below = path[len(os.path.commonpath((path, around))) :]
        named = _IN_A_CACHE.search(below) or (home and inside(path, home))
        return bool(path in written or named)

    return set(filter(is_cached, paths))


def _outside(runs: TracedRuns, commit: str) -> set[str]:
    """The files outside the tree that its runs read, did not write, and could be results."""
    is_download = download_caches(os.environ)
    return {
        path
        for traces in runs.traces(commit)
        for path in traces.replicas.read - traces.replicas.written - traces.setup.written
        if path.startswith("/") and not inside(path, runs.local.tree or "\0")
        if not (_NO_RESULT.search(path) or is_download(path))
    }
