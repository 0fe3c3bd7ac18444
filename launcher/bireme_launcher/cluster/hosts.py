"""Bundles in Ray's terms, and which nodes should hold them where Ray would choose badly.

A set of nodes is an integer with a bit for each, since there may be thousands.
"""

import bisect
import itertools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence

from bireme_jobs.plan import Amounts, Bundle, Node

GPU_TYPE = "accelerator_type:"
HEAD = "node:__internal_head__"
# So little that no job misses it.
_TOKEN = 0.001

Resources = Mapping[str, float]


def amounts_in(named: Resources) -> Amounts:
    custom = {name: amount for name, amount in named.items() if _is_custom(name)}
    return Amounts(named.get("CPU", 0), named.get("GPU", 0), int(named.get("memory", 0)), custom)


def _is_custom(name: str) -> bool:
    standard = name in ("CPU", "GPU", "memory", "object_store_memory")
    # NAME_group_ID is a placement group's share of a resource.
    return not (standard or name.startswith(GPU_TYPE) or "_group_" in name)


def gpu_types_in(named: Resources) -> tuple[str, ...]:
    return tuple(name.removeprefix(GPU_TYPE) for name in named if name.startswith(GPU_TYPE))


def resources(bundle: Bundle) -> dict[str, float]:
    # Ray refuses an empty bundle, so every one takes at least a byte of memory. One that
    # takes all of a node's memory then has that node to itself.
    return {"memory": 1} | _wanted(bundle)


def demand(bundle: Bundle, closed_head: Resources | None) -> dict[str, float]:
    """The bundle for an autoscaler, whose node types may list no memory but do list CPUs."""
    wanted = _wanted(bundle)
    return {"CPU": _TOKEN} | wanted if _holds(closed_head or {}, wanted) else wanted


def fence(bundles: Sequence[Resources], closed_head: Resources | None) -> list[dict[str, float]]:
    """A further bundle that takes the head, if one of these could otherwise be put there."""
    needed = closed_head and any(_holds(closed_head, bundle) for bundle in bundles)
    return [{HEAD: 0.0001}] if needed else []


def _wanted(bundle: Bundle) -> dict[str, float]:
    wanted = {name: amount for name, amount in _named(bundle.amounts).items() if amount}
    return wanted | {GPU_TYPE + bundle.gpu_type: _TOKEN} if bundle.gpu_type else wanted


def _holds(room: Resources, bundle: Resources) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in bundle.items())


def tied(bundle: Resources, host: str) -> dict[str, float]:
    return {**bundle, f"node:{host}": _TOKEN}


def whole_nodes(bundles: Sequence[Resources], nodes: Sequence[Node]) -> list[dict[str, float]]:
    """The bundles, each grown to all the memory of the emptiest node that suits it."""
    nodes = sorted(nodes, key=lambda node: node.free.memory - node.total.memory)
    left, sizes = (1 << len(nodes)) - 1, Counter(node.total.memory for node in nodes)
    grown = [dict(bundle) for bundle in bundles]
    for number, fitting in enumerate(_fitting(bundles, [_has(n, n.total) for n in nodes])):
        if fitting & left:
            position = (fitting & left).bit_length() - 1
            left ^= 1 << position
            host, size = nodes[position].host, nodes[position].total.memory
            # With some CPU, so that a request for all of a node's CPUs brings another node.
            token = {"CPU": _TOKEN} if nodes[position].total.cpus else {}
            whole = {**token, **bundles[number], "memory": size}
            # Left to itself, Ray might find that much memory on a larger node.
            grown[number] = tied(whole, host) if len(sizes) > 1 else whole
            sizes[size] -= 1
            if not sizes[size]:
                del sizes[size]
    return grown


def free_hosts(bundles: Sequence[Resources], nodes: Sequence[Node]) -> tuple[str, ...]:
    """A node of its own for each bundle; empty if there is not room for all."""
    # Bundles that suit the same nodes are of one kind, and a job has few kinds.
    suited = _fitting(bundles, [_has(node, node.free) for node in nodes])
    kinds = {fitting: kind for kind, fitting in enumerate(dict.fromkeys(suited))}
    matching = _Matching(list(kinds), len(nodes))
    # The choosiest first, so that few have to move.
    if not all(matching.place(kinds[fitting]) for fitting in sorted(suited, key=int.bit_count)):
        return ()
    hosts: list[list[str]] = [[] for _ in kinds]
    for node, kind in sorted(matching.owners.items(), reverse=True):
        hosts[kind].append(nodes[node].host)
    return tuple(hosts[kinds[fitting]].pop() for fitting in suited)


class _Matching:
    def __init__(self, suited: Sequence[int], nodes: int) -> None:
        # The sets of nodes that suit each kind, and that it holds.
        self._suited, self._held = suited, [0] * len(suited)
        self._spare = (1 << nodes) - 1
        self.owners: dict[int, int] = {}

    def place(self, needy: int) -> bool:
        """Give a kind one more node, moving others if need be. The search is breadth first."""
        # For each kind that was reached: the node that is wanted of it, and by whom.
        asked: dict[int, tuple[int, int]] = {}
        kinds, seen = [needy], self._held[needy]
        for kind in kinds:
            if spare := self._suited[kind] & self._spare:
                self._give(_first(spare), kind)
                while kind != needy:
                    node, kind = asked[kind]
                    self._give(node, kind)
                return True
            while others := self._suited[kind] & ~seen:
                owner = self.owners[node := _first(others)]
                asked[owner] = node, kind
                kinds.append(owner)
                seen |= self._held[owner]
        return False

    def _give(self, node: int, kind: int) -> None:
        if node in self.owners:
            self._held[self.owners[node]] ^= 1 << node
        self._spare &= ~(1 << node)
        self._held[kind] |= 1 << node
        self.owners[node] = kind


def _first(nodes: int) -> int:
    return (nodes & -nodes).bit_length() - 1


def _named(amounts: Amounts) -> dict[str, float]:
    return {"CPU": amounts.cpus, "GPU": amounts.gpus, "memory": amounts.memory, **amounts.custom}


def _has(node: Node, room: Amounts) -> Resources:
    return _named(room) | {GPU_TYPE + name: 1 for name in node.gpu_types}


def _fitting(bundles: Sequence[Resources], rooms: Sequence[Resources]) -> list[int]:
    """For each bundle, the set of the rooms that hold it."""
    found = [(1 << len(rooms)) - 1] * len(bundles)
    for name in {name for bundle in bundles for name in bundle}:
        ranked = sorted((-room.get(name, 0), number) for number, room in enumerate(rooms))
        bits = (1 << number for _, number in ranked)
        # The set of the n rooms that have most, for each n.
        richest = list(itertools.accumulate(bits, operator.or_, initial=0))
        for number, bundle in enumerate(bundles):
            found[number] &= richest[bisect.bisect(ranked, (-bundle.get(name, 0), len(rooms)))]
    return found
