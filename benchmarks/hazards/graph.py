"""The shape of a history. Commits are numbers: 0 is the good end, and parents come first."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

Commits = frozenset[int]


@dataclass(frozen=True)
class Graph:
    parents: tuple[tuple[int, ...], ...]

    @property
    def last(self) -> int:
        return len(self.parents) - 1

    @property
    def commits(self) -> Commits:
        return frozenset(range(len(self.parents)))

    @property
    def has_merges(self) -> bool:
        return any(len(parents) > 1 for parents in self.parents)

    @cached_property
    def ancestors(self) -> list[Commits]:
        """Each commit counts among its own."""
        found: list[Commits] = []
        for commit, parents in enumerate(self.parents):
            found.append(frozenset({commit}).union(*(found[parent] for parent in parents)))
        return found

    def since(self, commit: int) -> Commits:
        """The commits that contain this one's change."""
        return frozenset(n for n in self.commits if commit in self.ancestors[n])

    def stretches(self) -> list[Commits]:
        """Every way for a change to be made in one commit and undone in a later one."""
        since = [self.since(commit) for commit in range(len(self.parents))]
        return [
            after - since[undone]
            for made, after in enumerate(since)
            for undone in sorted(after - {made})
        ]


def draw_graph(rng: Random, size: int, merges: bool) -> Graph:
    parents: list[tuple[int, ...]] = [()]
    main = [0]
    while len(parents) < size:
        room = size - len(parents)
        if merges and len(main) > 1 and room > 2 and rng.random() < 0.4:
            side = rng.choice(main[-4:-1])
            for _ in range(rng.randint(1, min(4, room - 1))):
                parents.append((side,))
                side = len(parents) - 1
            parents.append((main[-1], side))
        else:
            parents.append((main[-1],))
        main.append(len(parents) - 1)
    return Graph(tuple(parents))
