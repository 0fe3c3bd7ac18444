"""From a seed to a plan."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from . import project
from .forms import FORMS, KINDS
from .forms.form import Form
from .graph import draw_graph
from .plan import Commit, Plan, Unfit

# pytest takes ten times as long to start as the others.
RUNNER_WEIGHTS = {"python": 9, "sh": 3, "unittest": 2, "junit": 2, "pytest": 1.5, "loss": 0}


def leading_form(seed: int, only: Sequence[str] = ()) -> Form:
    """Seeds take the kinds in turn, so that a few of them cover many."""
    forms = [form for form in FORMS if not only or {form.kind, form.title} & {*only}]
    kinds = [kind for kind in KINDS if any(form.kind == kind for form in forms)]
    turn, place = divmod(seed, len(kinds))
    forms = [form for form in forms if form.kind == kinds[place]]
    return forms[turn % len(forms)]


def draw(seed: int, top: Path, only: Sequence[str] = ()) -> Plan:
    rng = Random(seed)
    while True:
        try:
            return _plan(rng, top, _mix(rng, leading_form(seed, only)))
        except Unfit:
            continue


def forms_of(plan: Plan) -> list[Form]:
    return [form for form in FORMS if form.title in plan.hazards]


def _runners(forms: list[Form]) -> list[str]:
    return [name for name in RUNNER_WEIGHTS if all(name in form.runners for form in forms)]


def _mix(rng: Random, first: Form) -> list[Form]:
    forms = [first]
    for kind in rng.sample(KINDS, rng.randint(0, 4)):
        form = rng.choice([form for form in FORMS if form.kind == kind and not form.slow])
        if all(form.goes_with(other) for other in forms) and _runners([*forms, form]):
            forms.append(form)
    return sorted(forms, key=FORMS.index)


def _plan(rng: Random, top: Path, forms: list[Form]) -> Plan:
    graph = draw_graph(rng, rng.randint(8, 24), merges=rng.random() < 0.35)
    claims = {claim for form in forms for claim in form.claims}
    runners = _runners(forms)
    weights = [RUNNER_WEIGHTS[name] for name in runners]
    plan = Plan(
        rng=rng,
        top=top,
        graph=graph,
        culprit=rng.randint(1, graph.last),
        head=rng.choices([graph.last, 0, rng.randint(1, graph.last - 1)], [8, 1, 1])[0],
        runner=rng.choices(runners, weights)[0] if any(weights) else runners[0],
        package="src/tariff" if "imports" in claims else "tariff",
        may_hide=rng.random() < 0.06,
        hazards=[form.title for form in forms] + ["merges"] * graph.has_merges,
        noisy="noise" in claims,
        commits=[Commit() for _ in graph.parents],
    )
    for form in forms:
        form.plant(plan)
    if plan.fix is not None and _changes(plan, plan.fix) != {f"{plan.package}/compat.py"}:
        raise Unfit
    if plan.runner == "junit":
        plan.flags += ["--junit", project.REPORT]
    if not plan.noisy and rng.random() < 0.6:
        plan.flags.append("--deterministic")
    # The order of parallel runs is not fixed, and with noise the answer could depend on it.
    if not plan.noisy and rng.random() < 0.15:
        plan.flags += ["-j", "2"]
    return plan


def _changes(plan: Plan, commit: int) -> set[str]:
    before, after = (project.files(plan, n) for n in (plan.graph.parents[commit][0], commit))
    return {path for path, _ in before.items() ^ after.items()}
