"""A bisect's options: joined with the job file's defaults, and checked."""

import dataclasses
import math
import re
from collections.abc import Sequence

from bireme_bisect.bisection.options import OPTIONS, Options, flag
from bireme_bisect.bisection.window import MOST_VALUES
from bireme_jobs.bisect_defaults import PLACEMENT, BisectDefaults
from bireme_jobs.errors import InputError
from bireme_jobs.options import options_of

_OF_COMMITS = (
    "repo",
    "first_parent",
    "path",
    "skip",
    "pin",
    "patch",
    "verify_revert",
    "known",
    "suspect",
)
_OF_PACKAGES = ("good_env", "bad_env")
# A flag of one group replaces the job file's defaults from the other groups on its row.
_RIVALS = (
    (("good", "bad"), ("broken", "fixed"), ("over",), _OF_PACKAGES),
    (_OF_COMMITS, ("over",), _OF_PACKAGES),
    (("deterministic",), ("trust_failures",)),
    (("match",), ("any_failure",), ("metric", "metric_window"), ("ask",)),
    (("trust_failures",), ("metric",)),
    (("all",), ("verify_revert", "known", "suspect", "cut_short", "ask")),
    (("cut_short",), ("metric",), ("ask",)),
    (("all",), _OF_PACKAGES),
)


def _given(options: BisectDefaults, name: str) -> bool:
    value = getattr(options, name)
    return value is not None and value != OPTIONS[name].default


def with_defaults(options: Options, defaults: BisectDefaults) -> Options:
    replaced = {
        name
        for groups in _RIVALS
        for group in groups
        if any(_given(options, name) for name in group)
        for other in groups
        if other is not group
        for name in other
    }
    replaced.update(["narrow"] if options.over else [])
    taken = {
        field.name: getattr(defaults, field.name)
        for field in dataclasses.fields(defaults)
        if field.name not in replaced and not _given(options, field.name)
    }
    return dataclasses.replace(options, **taken)


def one_over(given: Sequence[str]) -> str:
    """A sweep takes several, so a bisect must not seem to."""
    if len(given) > 1:
        raise InputError(
            f"--over is given {len(given)} times ({', '.join(given)}), but a bisect searches "
            "the values of one key.",
            "Fix the other keys with --set, or try their combinations with `bireme sweep`.",
        )
    return given[0]


def check(options: Options) -> None:
    for name, declared in options_of(Options).items():
        if not declared.several and isinstance(value := getattr(options, name), list | tuple):
            raise InputError(f"{declared.flag} takes one value, and is given the list {value}.")
    for groups in _RIVALS:
        named = [next((n for n in group if _given(options, n)), None) for group in groups]
        if len(clash := [flag(name) for name in named if name]) > 1:
            raise InputError(f"{clash[0]} and {clash[1]} do not go together.", "Leave one out.")
    of_a_fix = ("broken", "fixed")
    for one, other in (("good", "bad"), of_a_fix, of_a_fix[::-1], _OF_PACKAGES, _OF_PACKAGES[::-1]):
        if _given(options, one) and not _given(options, other):
            value = "PATH" if other in _OF_PACKAGES else "REV"
            raise InputError(f"{flag(one)} needs {flag(other)}.", f"Add {flag(other)} {value}.")
    if not any(_given(options, name) for name in ("bad", "fixed", "over", "bad_env")):
        raise InputError(
            "There is no range to search.",
            "Give --bad REV (and --good REV if you know one), --broken REV --fixed REV, "
            "--good-env PATH --bad-env PATH, or --over KEY=LOW..HIGH.",
        )
    check_narrowing(options)
    if options.all and options.walks_back:
        raise InputError("--all needs --good, to know how far back to look.", "Add --good REV.")
    check_numbers(options)
    _check_window(options)
    if options.match is not None:
        _check_pattern("--match", options.match)
    if options.metric is not None:
        name, has_pattern, pattern = options.metric.partition("=")
        if not name:
            raise InputError("--metric has no name.", "Write it as NAME or NAME=REGEX.")
        if has_pattern and not _check_pattern("--metric", pattern).groups:
            raise InputError(
                f"--metric: {pattern} has no group for the number.",
                f"Put the number in parentheses, as in '{name}=loss: (\\S+)'.",
            )


def check_narrowing(options: Options) -> None:
    if options.over == PLACEMENT and options.all:
        raise InputError("--over placement and --all do not go together.", "Leave out --all.")
    if options.narrow and options.over not in (None, PLACEMENT):
        raise InputError(
            "--narrow looks into a commit or a package, and a value of --over has no parts.",
            "Leave out --narrow.",
        )


def _check_window(options: Options) -> None:
    if options.metric_window is None:
        return
    if options.metric is None:
        raise InputError("--metric-window needs --metric.", "Add --metric NAME.")
    if options.metric in ("duration", "peak_memory"):
        raise InputError(f"--metric-window: a run has only one {options.metric}.", "Leave it out.")
    if not 0 < options.metric_window <= MOST_VALUES:
        raise InputError(
            f"--metric-window is {options.metric_window}, but must be from 1 to {MOST_VALUES:,}."
        )


def check_numbers(options: Options) -> None:
    if options.confidence is not None and not 0.5 <= options.confidence < 1:
        raise InputError(
            f"--confidence is {options.confidence:g}, but must be at least 0.5 and below 1.",
            "The default is 0.95.",
        )
    for name in ("max_runs", "max_time", "jobs"):
        value = getattr(options, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag(name)} is {value:g}, but must be above 0.")


def _check_pattern(name: str, pattern: str) -> re.Pattern[str]:
    if not pattern:
        raise InputError(f"{name} has an empty regular expression.")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"{name}: {pattern} is not a regular expression: {error}.",
            "Put a backslash before ( [ * + ? to match them literally.",
        ) from None
