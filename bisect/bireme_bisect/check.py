"""One thing that a bisect checked about its answer, or could not."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "failed", "unchecked"]
    detail: str


@dataclass(frozen=True)
class Objection(Check):
    """A failed check that leaves no answer standing."""

    hint: str
