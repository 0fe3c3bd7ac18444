"""Which words of `bireme run` are a job file, its arguments, or a command."""

import os
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from bireme_bisect.bisection.job import is_shell_line
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import load
from bireme_jobs.wording import quote, shorten

_SUFFIXES = (".yaml", ".yml", ".json")


class Words(NamedTuple):
    job: str | None
    command: Sequence[str] = ()
    args: Sequence[str] = ()


def read_words(before: Sequence[str], after: Sequence[str], plain: bool) -> Words:
    """The words before and after `--`. `plain`: a flag was given that only a command takes."""
    if before[1:] or (before and _is_program(before[0]) and not os.path.exists(before[0])):
        job = _has_suffix(before[0]) or (os.path.exists(before[0]) and not _is_program(before[0]))
        raise InputError(
            f"{quote(before[1])} follows the job file, with no -- before it."
            if job
            else f"{quote(before[0])} is no job file, and a command needs -- before it.",
            _try(before[:job], [*before[job:], *after]),
        )
    if before:
        return Words(before[0], args=after)
    if not after:
        raise InputError("There is nothing to run.", "Give a job file, or -- COMMAND at the end.")
    first, *rest = after
    if rest and _has_suffix(first):
        raise InputError(f"{quote(first)} follows --, where a command stands.", _try([first], rest))
    # `bireme run -- JOB` is how a script guards against a name that begins with a dash.
    return Words(first) if not rest and _is_job(first, plain) else Words(None, after)


def _is_job(word: str, plain: bool) -> bool:
    if _is_program(word):
        return _has_suffix(word) or _loads(word)
    if os.path.exists(word):
        return _has_suffix(word) or not plain
    # A missing file, unless it can only be a command: "python train.py --config a.yaml".
    return not is_shell_line(word) and (_has_suffix(word) or not plain)


def _loads(path: str) -> bool:
    """On some disks every file is executable."""
    try:
        return os.path.isfile(path) and bool(load(path))
    except InputError:
        return False


def _is_program(word: str) -> bool:
    return shutil.which(word) is not None


def _has_suffix(word: str) -> bool:
    return word.lower().endswith(_SUFFIXES)


def _try(before: Sequence[str], after: Sequence[str]) -> str:
    return "Try: " + shorten(shlex.join(["bireme", "run", *before, "--", *after]), 300)
