"""The text of `--over`: a key, and its values."""

import re
from collections.abc import Mapping

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import with_overrides
from bireme_jobs.spec import JobSpec

_INTEGERS = re.compile(r"\s*([-+]?[0-9]{1,100})\s*\.\.\s*([-+]?[0-9]{1,100})\s*")


def parse_over(over: str) -> tuple[str, range | list[str]]:
    """`KEY=LOW..HIGH`, which takes in both ends and may fall, or `KEY=V1,V2,...`."""
    key, _, text = over.partition("=")
    if not key or not text:
        raise InputError(
            f'--over: "{over}" lacks a key or its values.',
            "Write it like env.SIZE=760..7600 or setup.env.VERSION=2.6.2,3.0.0,3.1.0.",
        )
    if integers := _INTEGERS.fullmatch(text):
        first, last = int(integers[1]), int(integers[2])
        step = 1 if last >= first else -1
        return key, range(first, last + step, step)
    values = _split(text)
    if len(values) == 1 and re.search(r"[\w\s]\.\.(?!/)", text):
        raise InputError(
            f"--over: {text} is not a range of integers.",
            "List other values in their order, with commas between.",
        )
    if "" in values:
        raise InputError(f"--over: {text} has an empty value.", "Remove the extra comma.")
    if repeated := next((value for i, value in enumerate(values) if value in values[:i]), None):
        raise InputError(f"--over: {repeated} is listed twice.", "Give each value once, in order.")
    return key, values


def with_values(job: JobSpec, values: Mapping[str, str]) -> JobSpec:
    """All keys are set at once, since some are right only together."""
    try:
        return with_overrides(job, [f"{key}={value}" for key, value in values.items()])
    except InputError as error:
        raise InputError(error.message.replace("--set ", "--over ", 1), error.hint) from None


def _split(text: str) -> list[str]:
    """At the commas that are not within a list or a mapping."""
    values, depth, start = [], 0, 0
    for position, character in enumerate(text):
        depth = max(depth + (character in "[{") - (character in "]}"), 0)
        if character == "," and not depth:
            values.append(text[start:position].strip())
            start = position + 1
    return [*values, text[start:].strip()]
