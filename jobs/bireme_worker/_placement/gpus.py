"""Which GPUs are this process's own."""

from __future__ import annotations

import os
from typing import Iterable, NamedTuple

from bireme_worker._placement.rules import CPU, PSERVER, PlacementError, Rule
from bireme_worker._report import warn


class Gpus(NamedTuple):
    # As CUDA numbers them.
    own: tuple[int, ...]
    # How many the framework can reach. Fewer than `own` needs, if they were only declared.
    reachable: int

    @classmethod
    def find(cls, reachable: int) -> Gpus:
        listed = os.environ.get("BIREME_GPUS")
        if listed is None:
            return cls(_share(tuple(range(reachable))), reachable)
        try:
            own = tuple(int(number) for number in listed.split(",") if number.strip())
        except ValueError:
            raise PlacementError(f"BIREME_GPUS must list numbers, not {listed!r}") from None
        # Only torchrun itself sets this variable: the replica is then several processes.
        return cls(_share(own) if "TORCHELASTIC_ERROR_FILE" in os.environ else own, reachable)

    @property
    def default(self) -> str:
        return "gpu:0" if self.own else CPU

    def number(self, device: str) -> int | None:
        """CUDA's number for a device; None if it is no GPU."""
        return None if device in (CPU, PSERVER) else self.own[_index(device)]

    def landing(self, device: str) -> str:
        """The device itself, or the CPU if the framework cannot reach it."""
        number = self.number(device)
        return device if number is None or number < self.reachable else CPU

    def check(self, rules: Iterable[Rule]) -> None:
        for rule in rules:
            if rule.device not in (CPU, PSERVER) and _index(rule.device) >= len(self.own):
                count = len(self.own)
                has = {0: "no GPU", 1: "only gpu:0"}.get(count, f"only gpu:0 to gpu:{count - 1}")
                raise PlacementError(
                    f'placement "{rule.pattern}" names {rule.device}, but this process has {has}. '
                    "Give it more GPUs, or change the rule."
                )

    def warn_of_missing(self, wanted: Iterable[str], framework: str) -> None:
        missing = sorted({device for device in wanted if self.landing(device) != device})
        if missing:
            reach = f"reaches only {self.reachable}" if self.reachable else "cannot reach any"
            warn(
                f"the layers meant for {', '.join(missing)} run on the CPU: this process was given "
                f"{len(self.own)} GPU{'s' * (len(self.own) > 1)}, but {framework} {reach}. "
                "Check that it is a CUDA build and that the node has the GPUs and a driver."
            )


def _index(device: str) -> int:
    return int(device[len("gpu:") :])


def _share(gpus: tuple[int, ...]) -> tuple[int, ...]:
    """This rank's part of the GPUs that all ranks on the node were given together."""
    rank = int(os.environ.get("LOCAL_RANK") or 0)
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    if not gpus or ranks <= 1:
        return gpus
    # Every `ranks`-th, so that a rank's first GPU is the one that LOCAL_RANK names.
    return gpus[rank::ranks][: len(gpus) // ranks] or (gpus[rank % len(gpus)],)
