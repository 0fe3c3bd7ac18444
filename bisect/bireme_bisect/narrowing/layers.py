"""The stage of `--over placement`: the fewest layers whose move to the CPU cures the job."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bireme_bisect.bisection.result import Culprit
from bireme_bisect.narrowing.sets import SetStage
from bireme_bisect.narrowing.stage import Halt, Question
from bireme_bisect.search.smallest import Smallest
from bireme_bisect.search.subsets import Changes, Subset, members
from bireme_bisect.spaces.placements import ALL_ON_CPU, Placements, PlacementSpace
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_launcher.result import RunResult

# What `place` calls a model that has no layers, or a graph's operations that are in none.
_MODEL = "(model)"


@dataclass(frozen=True)
class _Layer:
    role: str
    name: str

    @property
    def lineage(self) -> list[str]:
        """The names of the modules that hold it, the outermost first, and then its own."""
        parts = self.name.split(".")
        return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def _devices(runs: Iterable[RunResult]) -> dict[_Layer, str]:
    replicas = (replica for run in runs for replica in run.replicas)
    return {_Layer(r.role, layer.name): layer.device for r in replicas for layer in r.layers}


class LayerStage(SetStage):
    """`on_cpu` and `given` are a run of each end."""

    noun = "layer"

    def __init__(
        self,
        question: Question,
        space: PlacementSpace,
        on_cpu: Sequence[RunResult],
        given: Sequence[RunResult],
    ) -> None:
        self._space, devices = space, _devices(given)
        # The job as given may have failed before it could report any.
        reported = list(_devices(on_cpu) | devices)
        # Where no GPU can be reached all land on the CPU, whatever the rules say.
        self._devices = devices if set(devices.values()) - {"cpu"} else {}
        self._layers = [layer for layer in reported if self._devices.get(layer) != "cpu"]
        if not self._layers:
            raise Halt(
                "no_layers",
                "The job reported no layer. Its script has to call bireme_worker.place.",
            )
        self._sizes = Counter((each.role, name) for each in self._layers for name in each.lineage)
        super().__init__(question, self._layers, Changes(self._layers, self._needs()))

    def _needs(self) -> dict[int, list[int]]:
        """A rule for a layer covers all that it holds."""
        numbers = {layer: number for number, layer in enumerate(self._layers)}
        needs: dict[int, list[int]] = {}
        for layer, number in numbers.items():
            for name in (_MODEL, *layer.lineage):
                if (holder := numbers.get(_Layer(layer.role, name), number)) != number:
                    needs.setdefault(holder, []).append(number)
        return needs

    def _placements(self, chosen: Subset) -> Placements:
        moved = [self._layers[number] for number in members(chosen)]
        roles = dict.fromkeys(layer.role for layer in moved)
        if chosen == self.changes.whole:
            return dict.fromkeys(roles, ALL_ON_CPU)
        counts = Counter((each.role, name) for each in moved for name in each.lineage)

        def pattern(layer: _Layer) -> str:
            """One rule for a module all of whose layers move, since a model may have thousands."""
            keys = ((layer.role, name) for name in layer.lineage)
            whole = (key[1] for key in keys if 1 < counts[key] == self._sizes[key])
            return "*" if layer.name == _MODEL else next(whole, layer.name)

        placements = {}
        for role in roles:
            rules = {pattern(layer): "cpu" for layer in moved if layer.role == role}
            placements[role] = rules | {
                p: d for p, d in self._own_rules(role).items() if p not in rules
            }
        return placements

    def _own_rules(self, role: str) -> dict[str, str]:
        """Any rule of the job's replaces the script's, so those are spelled out as they landed."""
        landed = {k.name: d for k, d in self._devices.items() if k.role == role and d != "gpu:0"}
        return dict(self._space.job.roles[role].placement) or landed

    def _trial(self, point: int, slot: TrialSlot) -> TrialSpec:
        return self._space.with_placements(self._placements(point))

    def _called(self, change: int) -> str:
        return self._layers[change].name

    def _label(self, point: int) -> str:
        return f"on the CPU: {super()._label(point)}"

    def _with_set(self, culprit: Culprit, best: Smallest) -> Culprit:
        names = dict.fromkeys(self._layers[number].name for number in members(best.subset))
        return replace(
            culprit,
            layers=tuple(names),
            placement=self._placements(best.subset),
            confidence=best.confidence,
        )
