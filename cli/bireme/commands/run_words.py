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


def read_words(
    before: Sequence[str], after: Sequence[str], overrides: Sequence[str], plain: bool
) -> Words:
    """The words before and after `--`. `plain`: a flag was given that only a command takes."""
    if before:
        first, *rest = before
        # A lone word is a job file unless something speaks against that.
        doubted = rest or plain or (_is_program(first) and not os.path.exists(first))
        if doubted and not (_has_suffix(first) or _loads(first, overrides)):
            message = f"{quote(first)} is no job file, and a command needs -- before it."
            raise InputError(message, _like([], [*before, *after]))
        if rest:
            message = f"{quote(rest[0])} follows the job file, with no -- before it."
            raise InputError(message, _like([first], [*rest, *after]))
        return Words(first, args=after)
    if not after:
        raise InputError("There is nothing to run.", "Give a job file, or -- COMMAND at the end.")
    first, *rest = after
    if rest and _has_suffix(first):
        raise InputError(
            f"{quote(first)} follows --, where a command stands.", _like([first], rest)
        )
    # `bireme run -- JOB` is how a script guards against a name that begins with a dash.
    return Words(first) if not rest and _is_job(first, overrides, plain) else Words(None, after)


def _is_job(word: str, overrides: Sequence[str], plain: bool) -> bool:
    if _is_program(word):  # on some disks every file is executable
        return _has_suffix(word) or _loads(word, overrides)
    if os.path.exists(word):
        return _has_suffix(word) or not plain
    # A missing file, unless it can only be a command: "python train.py --config a.yaml".
    return not is_shell_line(word) and (_has_suffix(word) or not plain)


def _loads(path: str, overrides: Sequence[str]) -> bool:
    try:
        return os.path.isfile(path) and bool(load(path, overrides))
    except InputError:
        return False


def _is_program(word: str) -> bool:
    return shutil.which(word) is not None


def _has_suffix(word: str) -> bool:
    return word.lower().endswith(_SUFFIXES)


def _like(before: Sequence[str], after: Sequence[str]) -> str:
    return "Write: bireme run [OPTIONS] " + shorten(shlex.join([*before, "--", *after]), 300)
