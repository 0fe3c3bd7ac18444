"""How much of its time a trainer spends waiting for pservers."""

from __future__ import annotations

import contextlib
import time
from typing import Iterator

from bireme_worker._report import WaitRow, report_wait

# A run that is killed has a recent figure, and a long one does not fill its journal.
_FIRST_REPORT, _LONGEST_GAP = 2.0, 300.0


class Waiting:
    """It counts from the end of the first step, which has the cost of starting, to the last."""

    def __init__(self) -> None:
        self._total = WaitRow(0, 0, 0.0, 0.0)
        self._due = _FIRST_REPORT
        self._began: float | None = None
        self._exchanges, self._waited = 0, 0.0

    def exchanged(self, began: float) -> None:
        self._exchanges += 1
        self._waited += time.perf_counter() - began

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A save or a load is no part of a step."""
        began, step_began = time.perf_counter(), self._began
        try:
            yield
        finally:
            # From where it stood, so that a pause within this one does not count twice.
            if step_began is not None:
                self._began = step_began + time.perf_counter() - began

    def stepped(self) -> None:
        now, total = time.perf_counter(), self._total
        if self._began is not None:
            self._total = WaitRow(
                total.steps + 1,
                total.exchanges + self._exchanges,
                total.seconds + now - self._began,
                total.waited + self._waited,
            )
        self._began, self._exchanges, self._waited = now, 0, 0.0
        if self._total.seconds > self._due:
            self._due = self._total.seconds + min(self._total.seconds, _LONGEST_GAP)
            self.report()

    def report(self) -> None:
        if self._total.steps:
            report_wait(self._total)
