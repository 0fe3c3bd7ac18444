"""The options of a bisect for which a job file's `bisect:` may give defaults."""

from dataclasses import dataclass

from bireme_jobs.options import COST, JOB, RANGE, VERDICT, option

# The `key` of a bisect that seeks packages, and of one that seeks layers. No job has such a key.
PACKAGES, PLACEMENT = "packages", "placement"


@dataclass(frozen=True)
class BisectDefaults:
    """The fields' names are stored keys."""

    repo: str | None = option(
        None,
        "repository",
        RANGE,
        "The repository. Default: the one you are in, else the job's.",
        "PATH_OR_URL",
    )
    good: tuple[str, ...] = option(
        (), "revision", RANGE, "A commit that works. Default: look for one.", "REV_OR_DATE"
    )
    bad: str | None = option(None, "revision", RANGE, "A later commit that fails.", "REV_OR_DATE")
    broken: str | None = option(None, "revision", RANGE, "To find a fix: one that fails.", "REV")
    fixed: str | None = option(None, "revision", RANGE, "A later commit that works.", "REV")
    over: str | None = option(
        None,
        "text",
        RANGE,
        "Search a job key's values, LOW..HIGH or V1,V2,...; the first is good. "
        "Or `placement`: find the layers that must stay on the CPU.",
        "KEY=VALUES",
    )
    deterministic: bool = option(False, "switch", VERDICT, "Trust every result.")
    trust_failures: bool = option(
        False, "switch", VERDICT, "Bad commits may pass, but good ones never fail."
    )
    match: str | None = option(
        None, "regex", VERDICT, "The failure is one whose logs match.", "REGEX"
    )
    any_failure: bool = option(
        False, "switch", VERDICT, "Every failure counts, not only the bad end's."
    )
    metric: str | None = option(
        None, "text", VERDICT, "Look for a shift in a number.", "NAME[=REGEX]"
    )
    confidence: float | None = option(
        None, "confidence", COST, "Stop at this confidence. Default: 0.95.", "P", resume=True
    )
    max_runs: int | None = option(
        None, "count", COST, "Stop after this many runs in all. Default: 2000.", "N", resume=True
    )
    max_time: float | None = option(
        None, "duration", COST, "Stop after this long in all, such as 8h.", "TIME", resume=True
    )
    jobs: int | None = option(
        None, "count", COST, "Runs at a time. Default: 1.", "N", short="-j", resume=True
    )
    first_parent: bool = option(False, "switch", RANGE, "Follow only the first parent of merges.")
    path: tuple[str, ...] = option((), "path", RANGE, "Only commits that touch this.", "PATHSPEC")
    skip: tuple[str, ...] = option((), "revision", RANGE, "Never run these.", "REV_OR_RANGE")
    pin: tuple[str, ...] = option(
        (), "path", JOB, "Give every commit this file or folder as it is now.", "PATH"
    )
    all: bool = option(False, "switch", VERDICT, "Find every change along the range.")
    verify_revert: bool = option(
        False, "switch", VERDICT, "Check that reverting the culprit fixes it."
    )
    patch: tuple[str, ...] = option(
        (), "path", JOB, "Apply this patch or commit wherever it applies.", "FILE_OR_REV"
    )
    junit: tuple[str, ...] = option(
        (), "text", VERDICT, "The JUnit XML report that the command writes.", "GLOB"
    )
    sandbox: bool | None = option(
        None, "switch", JOB, "Trace the files that runs open, and protect yours. Default: yes."
    )
    known: tuple[str, ...] = option(
        (), "path", COST, "Steer by earlier results: a file, or a bisect's ID.", "PATH"
    )
    suspect: tuple[str, ...] = option(
        (), "revision", COST, "Try these commits first.", "PATHSPEC_OR_REV"
    )
    priors: bool | None = option(
        None, "switch", COST, "Try first the commits whose change fits the failure. Default: yes."
    )
    cut_short: bool = option(
        False, "switch", COST, "End runs that are well past the time at which it fails."
    )
    metric_window: int | None = option(
        None, "count", VERDICT, "Judge --metric by the mean of its last N values.", "N"
    )
    narrow: bool = option(
        False,
        "switch",
        RANGE,
        "Go on to the culprit's hunks, into submodules and pins, or to a package's release.",
        resume=True,
    )
