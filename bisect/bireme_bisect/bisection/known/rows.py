"""What every kind of source is read into, before the repository is asked about its commits."""

from dataclasses import dataclass
from typing import NamedTuple

from bireme_bisect.bisection.known_results import KnownVerdict
from bireme_jobs.errors import InputError

# Of one file.
MAX_BYTES = 64 * 2**20
# Of all sources together.
MAX_ROWS = 1_000_000


class Row(NamedTuple):
    # For messages, such as "results.csv:12".
    where: str
    # As the source spells it.
    revision: str
    result: KnownVerdict | None = None
    value: float | None = None


@dataclass(frozen=True)
class Reading:
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    # Its rows are marks on commits, not runs, so a repeat adds nothing.
    marks: bool = False


def limit_rows(count: int, name: str) -> None:
    if count > MAX_ROWS:
        raise InputError(
            f"{name}: --known takes at most {MAX_ROWS:,} rows.",
            "Keep only those of the range that you bisect.",
        )
