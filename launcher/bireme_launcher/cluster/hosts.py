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

Resources = Mapping[str, float]


def resources(bundle: Bundle) -> dict[str, float]:
    # Ray refuses an empty bundle, so every one takes at least a byte of memory. One that
    # takes all of a node's memory then has that node to itself.
    wanted = _named(bundle.amounts) | {"memory": max(bundle.amounts.memory, 1)}
    if bundle.gpu_type:
        wanted[GPU_TYPE + bundle.gpu_type] = 0.001
    return {name: amount for name, amount in wanted.items() if amount}


def tied(bundle: Resources, host: str) -> dict[str, float]:
    return {**bundle, f"node:{host}": 0.001}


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
            whole = {**bundles[number], "memory": size}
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
    return {"CPU": amounts.cpus, "GPU": amounts.gpus, "memory": amounts.memory}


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
