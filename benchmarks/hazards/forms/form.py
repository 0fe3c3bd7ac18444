"""A hazard's form, and which forms can be in one history."""

from collections.abc import Callable
from dataclasses import dataclass

from ..plan import Plan
from ..project import SCRIPTS, SUITES

Plant = Callable[[Plan], None]


@dataclass(frozen=True)
class Form:
    kind: str
    name: str
    plant: Plant
    # What only one form of a history can decide:
    #   rate     the file that holds the bug
    #   imports  how Python finds the package, which is then under src/
    #   origin   where the repository comes from
    #   remote   that the bisect is not given the user's tree
    #   other    how else than by the target a run fails
    #   noise    what varies besides the bug
    claims: tuple[str, ...] = ()
    # Others' claims under which this form would be unfair.
    avoids: tuple[str, ...] = ()
    runners: tuple[str, ...] = (*SCRIPTS, *SUITES, "loss")
    programs: tuple[str, ...] = ()
    # Too slow to be added to histories that are about another hazard.
    slow: bool = False

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"

    def goes_with(self, other: "Form") -> bool:
        return self.kind != other.kind and not (
            {*self.claims} & {*other.claims, *other.avoids} or {*self.avoids} & {*other.claims}
        )


class Forms(list[Form]):
    def add(self, kind: str, **traits) -> Callable[[Plant], Plant]:
        """Decorates the function that plants a form, and names the form after it."""

        def register(plant: Plant) -> Plant:
            self.append(Form(kind, plant.__name__.replace("_", "-"), plant, **traits))
            return plant

        return register
