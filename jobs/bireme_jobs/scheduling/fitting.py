"""How many replicas of each role go on each node.

This is bin packing in several dimensions. The search fills the largest node first, which is the
answer for nearly every job; it backtracks only when that leaves replicas over.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bireme_jobs.scheduling.shares import WHOLE, share_out

# Fillings of a node to try before a simpler method takes over. Small cases end well within it.
_PATIENCE = 20_000

# A number for each role.
Counts = tuple[int, ...]


# GPUs first: they are what is usually short. Any other part is the name of a custom resource
# behind CUSTOM, so that each part is also its key under `resources`.
STANDARD = ("gpus", "cpus", "memory")
CUSTOM = "custom."


class Size(NamedTuple):
    """Memory in bytes, and all else in steps."""

    cpus: int
    gpus: int
    memory: int
    # (part, amount) in order, with none that is zero.
    custom: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def having(amounts: Mapping[str, int]) -> "Size":
        custom = sorted(item for item in amounts.items() if item[1] and item[0] not in STANDARD)
        cpus, gpus, memory = (amounts.get(part, 0) for part in ("cpus", "gpus", "memory"))
        return Size(cpus, gpus, memory, tuple(custom))

    def of(self, part: str) -> int:
        amount: int = getattr(self, part) if part in STANDARD else dict(self.custom).get(part, 0)
        return amount

    def amounts(self) -> dict[str, int]:
        """The parts that it has."""
        standard = [(part, self.of(part)) for part in STANDARD]
        return {part: amount for part, amount in (*standard, *self.custom) if amount}

    def changed(self, part: str, amount: int) -> "Size":
        return Size.having(self.amounts() | {part: amount})


def parts(sizes: Iterable[Size]) -> list[str]:
    return [*STANDARD, *sorted({part for size in sizes for part, _ in size.custom})]


@dataclass(frozen=True)
class Demand:
    size: Size
    replicas: int
    spread: bool
    gpu_type: str | None


@dataclass(frozen=True)
class Room:
    size: Size
    gpu_types: tuple[str, ...]


def load(demands: Sequence[Demand], counts: Counts) -> Size:
    """What these replicas reserve on one node."""
    pairs = list(zip(demands, counts, strict=True))
    custom: dict[str, int] = {}
    for demand, count in pairs:
        for part, amount in demand.size.custom if count else ():
            custom[part] = custom.get(part, 0) + amount * count
    return Size(
        sum(demand.size.cpus * count for demand, count in pairs),
        share_out([(demand.size.gpus, count) for demand, count in pairs])[1],
        sum(demand.size.memory * count for demand, count in pairs),
        # Ray counts some of these as devices, and grants a part of one, or whole ones.
        tuple((p, n if n < WHOLE else -(-n // WHOLE) * WHOLE) for p, n in sorted(custom.items())),
    )


def within(size: Size, room: Size) -> bool:
    enough = size.cpus <= room.cpus and size.gpus <= room.gpus and size.memory <= room.memory
    return enough and all(amount <= room.of(part) for part, amount in size.custom)


def capacity(demand: Demand, room: Room) -> int:
    """How many of a role's replicas an empty node holds."""
    if demand.gpu_type and demand.gpu_type not in room.gpu_types:
        return 0
    limits = [1 if demand.spread else demand.replicas]
    limits += [room.size.of(part) // needs for part, needs in demand.size.amounts().items()]
    if 0 < demand.size.gpus < WHOLE < room.size.gpus:
        limits.append(room.size.gpus // WHOLE * (WHOLE // demand.size.gpus))
    return min(limits)


def fit(
    demands: Sequence[Demand], rooms: Sequence[Room], patience: int = _PATIENCE
) -> dict[int, Counts] | None:
    """Counts for each node that is used, by its position in `rooms`; None if none are found."""
    everything = tuple(demand.replicas for demand in demands)
    smallest_first = sorted(dict.fromkeys(rooms), key=lambda r: (r.size.gpus, r.size))
    for room in smallest_first:
        if all(capacity(d, room) == d.replicas for d in demands) and _holds(
            demands, everything, room
        ):
            return {rooms.index(room): everything}

    total = {
        part: max(1, sum(room.size.of(part) for room in rooms))
        for part in parts(demand.size for demand in demands)
    }

    def awkwardness(role: int) -> tuple[bool, bool, float]:
        demand = demands[role]
        share = max(demand.size.of(part) / has for part, has in total.items())
        return bool(demand.gpu_type or demand.size.custom), demand.size.gpus > 0, share

    roles = sorted(range(len(demands)), key=awkwardness, reverse=True)
    ordered = [demands[role] for role in roles]
    capacities = {room: [capacity(demand, room) for demand in ordered] for room in smallest_first}
    nodes = sorted(
        (node for node, room in enumerate(rooms) if any(capacities[room])),
        key=lambda node: (capacities[rooms[node]], rooms[node].size),
        reverse=True,
    )
    usable = [rooms[node] for node in nodes]
    found = _Search(ordered, usable, [capacities[room] for room in usable]).run(patience)
    if found is None:
        return None
    return {
        node: tuple(counts[roles.index(role)] for role in range(len(demands)))
        for node, counts in zip(nodes, found, strict=False)
        if any(counts)
    }


def _holds(demands: Sequence[Demand], counts: Counts, room: Room) -> bool:
    # A bundle names one type of GPU.
    types = {d.gpu_type for d, count in zip(demands, counts, strict=True) if count and d.gpu_type}
    return len(types) <= 1 and within(load(demands, counts), room.size)


class _Search:
    def __init__(
        self, demands: list[Demand], rooms: list[Room], capacities: list[list[int]]
    ) -> None:
        self.demands = demands
        self.rooms = rooms
        self.capacities = capacities
        wanted = parts(demand.size for demand in demands)
        # For each part, what a replica of each role needs.
        self.needs = [[demand.size.of(part) for demand in demands] for part in wanted]
        # From each node on: the most replicas of each role, and all resources.
        self.seats = [[0] * len(demands)]
        self.resources = [[0] * len(wanted)]
        for room, counts in zip(reversed(rooms), reversed(capacities), strict=True):
            self.seats.append([a + b for a, b in zip(self.seats[-1], counts, strict=True)])
            self.resources.append(
                [a + room.size.of(b) for a, b in zip(self.resources[-1], wanted, strict=True)]
            )
        self.seats.reverse()
        self.resources.reverse()

    def run(self, patience: int) -> list[Counts] | None:
        everything = tuple(demand.replicas for demand in self.demands)
        if not self.may_fit(0, everything):
            return None
        hopeless: set[tuple[int, Counts]] = set()
        chosen: list[Counts] = []
        # Not recursion: there may be thousands of nodes.
        stack = [(everything, self.fillings(0, everything))]
        for _ in range(patience + len(self.rooms)):
            if not stack:
                return None
            node, (left, fillings) = len(stack) - 1, stack[-1]
            if (counts := next(fillings, None)) is None:
                hopeless.add((node, left))
                stack.pop()
                continue
            chosen[node:] = [counts]
            rest = tuple(a - b for a, b in zip(left, counts, strict=True))
            if not any(rest):
                return chosen
            if (node + 1, rest) not in hopeless and self.may_fit(node + 1, rest):
                stack.append((rest, self.fillings(node + 1, rest)))
        return self.level()

    def may_fit(self, node: int, left: Counts) -> bool:
        return all(a <= b for a, b in zip(left, self.seats[node], strict=True)) and all(
            sum(each * count for each, count in zip(needs, left, strict=True)) <= has
            for needs, has in zip(self.needs, self.resources[node], strict=True)
        )

    def fillings(self, node: int, left: Counts, begun: Counts = ()) -> Iterator[Counts]:
        """Ways to fill a node, fullest first."""
        role = len(begun)
        if role == len(left):
            yield begun
            return
        padding = (0,) * (len(left) - role - 1)
        most = min(left[role], self.capacities[node][role])
        while most and not _holds(self.demands, (*begun, most, *padding), self.rooms[node]):
            most -= 1
        # Taking fewer helps only if it leaves room for a later role.
        helps = any(self.demands[role].size) and any(left[role + 1 :])
        for count in range(most, -1 if helps else most - 1, -1):
            yield from self.fillings(node, left, (*begun, count))

    def level(self) -> list[Counts] | None:
        """Each replica on the node that it leaves emptiest: this finds the tight, even layouts."""
        placed = [(0,) * len(self.demands) for _ in self.rooms]
        for role, demand in enumerate(self.demands):
            offers = [self.offer(node, role, placed[node]) for node in range(len(self.rooms))]
            heap = sorted(offer for offer in offers if offer)
            for _ in range(demand.replicas):
                if not heap:
                    return None
                _, node, counts = heapq.heappop(heap)
                placed[node] = counts
                if offer := self.offer(node, role, counts):
                    heapq.heappush(heap, offer)
        return placed

    def offer(self, node: int, role: int, counts: Counts) -> tuple[float, int, Counts] | None:
        """How full a node would be with one more of a role."""
        more = (*counts[:role], counts[role] + 1, *counts[role + 1 :])
        room = self.rooms[node]
        if more[role] > self.capacities[node][role] or not _holds(self.demands, more, room):
            return None
        used = load(self.demands, more).amounts().items()
        return max((needs / room.size.of(part) for part, needs in used), default=0), node, more
