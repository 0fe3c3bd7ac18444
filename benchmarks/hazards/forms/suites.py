"""Tests that did not run, or that changed their names."""

from functools import partial

from ..plan import Plan
from ..project import SUITES
from .form import Forms

FORMS = Forms()
unrun = partial(FORMS.add, "unrun", runners=SUITES)
moved = partial(FORMS.add, "moved", runners=SUITES)


def _mark(plan: Plan, mark: str) -> None:
    # People mostly silence a test once it fails, and only a failing one can be expected to fail.
    within = plan.bad if mark == "xfail" or plan.rng.random() < 0.8 else None
    for commit in plan.at(plan.stretch(within)):
        commit.test.mark = mark


@unrun()
def skipped(plan: Plan) -> None:
    _mark(plan, "skip")


@unrun(runners=("pytest", "unittest"))
def skips_itself(plan: Plan) -> None:
    _mark(plan, "skip-inside")


@unrun(runners=("pytest", "unittest"))
def expected_to_fail(plan: Plan) -> None:
    _mark(plan, "xfail")


@unrun(runners=("pytest",))
def deselected(plan: Plan) -> None:
    _mark(plan, "nightly")


@unrun()
def removed_for_a_while(plan: Plan) -> None:
    _mark(plan, "absent")


@unrun()
def added_later(plan: Plan) -> None:
    plan.add_test_later()


@unrun(claims=("other",))
def cut_off(plan: Plan) -> None:
    plan.fail_fast = True
    for commit in plan.at(plan.stretch(plan.bad if plan.rng.random() < 0.8 else None)):
        commit.other_fails = True


def _change(plan: Plan, **names: str) -> None:
    for commit in plan.at(plan.graph.since(plan.rng.randint(1, plan.graph.last))):
        vars(commit.test).update(names)


@moved()
def to_another_file(plan: Plan) -> None:
    _change(plan, file="tests/unit/test_pricing.py")


@moved()
def renamed(plan: Plan) -> None:
    _change(plan, name="test_three_percent")


@moved()
def to_another_class(plan: Plan) -> None:
    _change(plan, group="TestPricing")


@moved()
def moved_and_renamed(plan: Plan) -> None:
    to_another_file(plan)
    renamed(plan)
