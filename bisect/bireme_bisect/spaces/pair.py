"""Two ends with nothing between them. What makes the difference is found by narrowing."""

from collections.abc import Collection

from bireme_bisect.search import Line
from bireme_bisect.spaces.space import Description, SearchSpace


class PairSpace(SearchSpace):
    def __init__(self, key: str, old: str, new: str) -> None:
        self.key, self.order, self.old_ends, self.new_end = key, Line(2), (old,), new

    def name(self, point: int) -> str:
        return self.old_ends[0] if point < 0 else self.new_end

    def point(self, name: str) -> int:
        return 0 if name == self.new_end else -1

    def describe(self, name: str) -> Description:
        return Description()

    def ready(self, built: Collection[int]) -> None:
        return None
