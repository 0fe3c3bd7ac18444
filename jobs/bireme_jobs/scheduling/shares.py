"""Which of a node's GPUs each replica gets, when some want only a part of one."""

import math
from collections.abc import Sequence

# Ray counts resources in these steps. Whole numbers also keep ten times 0.1 from exceeding 1.
WHOLE = 10_000

Taken = list[list[tuple[int, int]]]
# (role, steps a replica, replicas), largest first
_Parts = list[tuple[int, int, int]]
# (role, GPU, replicas on it)
_Shares = list[tuple[int, int, int]]


def steps(amount: float | None) -> int:
    return math.floor((amount or 0) * WHOLE + 1e-4)


def share_out(wants: Sequence[tuple[int, int]]) -> tuple[Taken, int]:
    """Put replicas on GPUs. `wants` has, for each role, (steps a replica, replicas).

    Gives each role's (GPU, replicas on it) pairs in order, and the steps to reserve for all.
    A replica with several GPUs is listed under its first.
    """
    taken: Taken = [[] for _ in wants]
    used = 0
    for role, (size, count) in enumerate(wants):
        if size >= WHOLE:
            taken[role] = [(used + n * (size // WHOLE), 1) for n in range(count)]
            used += count * (size // WHOLE)
    parts = [(role, *want) for role, want in enumerate(wants) if 0 < want[0] < WHOLE and want[1]]
    parts.sort(key=lambda part: -part[1])
    total = sum(size * count for _, size, count in parts)
    shares, gpus = _first_fit(parts)
    # Filling one GPU after another takes three for 0.4, 0.4 and four times 0.3; two hold them.
    for fewer in range(-(-total // WHOLE), gpus if len(parts) > 1 else 0):
        if even := _evenly(parts, fewer):
            shares, gpus = even, fewer
            break
    for role, gpu, count in shares:
        taken[role].append((used + gpu, count))
    # Ray grants a part of one GPU, or whole ones.
    return taken, total if (used, gpus) == (0, 1) else WHOLE * (used + gpus)


def _first_fit(parts: _Parts) -> tuple[_Shares, int]:
    shares: _Shares = []
    room: list[int] = []
    for role, size, left in parts:
        gpu = 0
        while left:
            if gpu == len(room):
                room.append(WHOLE)
            if count := min(left, room[gpu] // size):
                shares.append((role, gpu, count))
                room[gpu] -= count * size
                left -= count
            gpu += 1
    return shares, len(room)


def _evenly(parts: _Parts, gpus: int) -> _Shares | None:
    shares: _Shares = []
    room = [WHOLE] * gpus
    for role, size, count in parts:
        for _ in range(count):
            gpu = room.index(max(room))
            if room[gpu] < size:
                return None
            room[gpu] -= size
            shares.append((role, gpu, 1))
    return sorted(shares)
