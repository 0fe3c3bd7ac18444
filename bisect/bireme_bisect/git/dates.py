"""An end of a range that is given as a date."""

import re
from datetime import datetime, timedelta

from bireme_bisect.git.repository import UNSHALLOW, Repository
from bireme_jobs.errors import InputError

# Git reads any text as some date, so a mistyped branch would name a commit.
_ISO = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ](\d\d?:\d\d(?::\d\d)?) ?(Z|[-+][\d:]+)?)?"
)
_AGO = re.compile(r"(\d{1,4})[ .](minute|hour|day|week|month|year)s?[ .]ago")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?([-/.])\d\d?\1\d{4}")
_DAYS = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 30.44, "year": 365.25}
_FORMS = 'Write it like 2026-03-01, "2026-03-01 14:30" or "2 weeks ago".'


def moment(text: str, now: datetime) -> datetime | None:
    """None if it is no date. A day stands for its end. Raises ValueError for a faulty one."""
    text = text.strip()
    if ago := _AGO.fullmatch("1 day ago" if text.lower() == "yesterday" else text.lower()):
        return now - timedelta(days=int(ago[1]) * _DAYS[ago[2]])
    if _DAY_OR_MONTH_FIRST.fullmatch(text):
        raise ValueError("the day and the month could be in either order")
    if not (iso := _ISO.fullmatch(text)):
        return None
    year, month, day, clock, zone = iso.groups()
    hour, minute, second, *_ = map(int, f"{clock or '23:59:59'}:0".split(":"))
    # "+02" is two hours.
    zone = zone and (zone if zone == "Z" else zone.ljust(5, "0"))
    offset = datetime.strptime(zone, "%z").tzinfo if zone else None
    return datetime(int(year), int(month), int(day), hour, minute, second, tzinfo=offset)


def resolve_end(repository: Repository, text: str, flag: str, line: str = "HEAD") -> str:
    """A revision, or else the commit at which `line` stood at that date."""
    if commit := repository.find(text):
        return commit
    try:
        when = moment(text, datetime.now())
        seconds = when and int(when.timestamp())
    except (ValueError, OverflowError) as error:
        raise InputError(
            f'{flag}: "{text}" is no date that can be read: {error}.', _FORMS
        ) from None
    if seconds is None:
        return repository.resolve(text, flag)
    # A merged branch's commits are dated when they were written, not when the line got them.
    before = f"--min-age={max(seconds, 0)}"
    if commit := repository.git.run("rev-list", "-1", "--first-parent", before, line, "--"):
        return commit
    raise InputError(
        f"{flag}: {repository.name} has no commit from {text} or earlier.",
        UNSHALLOW if repository.shallow_commits() else "Give a later date.",
    )
