"""What `--known` gave. A bisect's request stores these, so their field names are keys."""

from dataclasses import dataclass
from typing import Literal

KnownVerdict = Literal["pass", "fail", "skip"]


@dataclass(frozen=True)
class KnownResult:
    """One run. It has a result, a value or both."""

    # The full hash.
    commit: str
    result: KnownVerdict | None = None
    value: float | None = None


@dataclass(frozen=True)
class Known:
    results: tuple[KnownResult, ...] = ()
    # How many rows name a commit that the repository lacks.
    absent: int = 0
    # Sentences for the user.
    notes: tuple[str, ...] = ()
