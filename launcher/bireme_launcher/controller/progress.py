"""Whether a job's trainers are getting on. Pure."""

from collections.abc import Collection
from dataclasses import dataclass

# A single step line may be a banner, such as "batch 64".
_STEPPING = 2
# One that has paused before, as for an evaluation, may pause for this many times as long.
_SLACK = 3


@dataclass
class _Steps:
    at: float
    step: int | None
    count: int = 1
    longest_pause: float = 0.0


class Progress:
    def __init__(self, limit: float | None, now: float) -> None:
        self._limit, self._last_output = limit, now
        self._steps: dict[str, _Steps] = {}

    def excuse(self, now: float) -> None:
        """Up to now, nobody could be expected to be heard."""
        self._last_output = now
        for steps in self._steps.values():
            steps.at = now

    def began(self, name: str) -> None:
        self._steps.pop(name, None)

    def output(self, now: float) -> None:
        self._last_output = now

    def stepped(self, name: str, step: int | None, now: float) -> None:
        if (steps := self._steps.get(name)) is None:
            self._steps[name] = _Steps(now, step)
            return
        # The first pause is the start-up's.
        pause = now - steps.at if steps.count >= _STEPPING else 0.0
        self._steps[name] = _Steps(now, step, steps.count + 1, max(steps.longest_pause, pause))

    def silent(self, now: float) -> bool:
        return self._limit is not None and now - self._last_output > self._limit

    def lagging(self, peers: Collection[str], now: float) -> list[str]:
        """Those that have stopped stepping while another goes on."""
        if (limit := self._limit) is None:
            return []
        known = {n: s for n in peers if (s := self._steps.get(n)) and s.count >= _STEPPING}
        going = [steps for steps in known.values() if now - steps.at < limit / 2]
        return [
            name
            for name, steps in known.items()
            if now - steps.at > max(limit, _SLACK * steps.longest_pause)
            # One that is ahead of them all may be waiting for them.
            and any(
                None in (o.step, steps.step) or (o.step or 0) >= (steps.step or 0) for o in going
            )
        ]
