"""Witnesses and amendments, with made-up runs."""

from dataclasses import dataclass, replace

import pytest

from bireme_bisect.bisection.audit import Audit
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Rules
from bireme_bisect.isolation.seen import Amendments, Foreign, Seen
from bireme_jobs.failures.signature import make_failure

BUG = make_failure("exception", "ValueError: too many rows")
LACK = make_failure("exception", "FileNotFoundError: no such file")


@dataclass
class Lender:
    spare: frozenset

    def can_lend(self, entry):
        return True

    def entry_of(self, path):
        return path.partition("/")[0]


class Bench:
    def __init__(self, *spare, deterministic=False, metric=False):
        rules = Rules(frozenset({"bad"}), frozenset({"good"}), deterministic, metric=metric)
        self.audit, self.trials = Audit(rules, Lender(frozenset(spare))), []

    def run(self, at, failure=None, given=None, value=None, **seen):
        state = "failed" if failure else "succeeded"
        trial = Trial(
            len(self.trials) + 1, at, state, failure, value=value, witness=given is not None
        )
        self.trials.append(replace(trial, seen=Seen(given or self.audit.given, **seen)))
        self.audit.update(self.trials)

    def pending(self, culprits=None):
        return self.audit.pending(culprits or {}, concluded=bool(culprits))

    def witness(self, failure=None, culprits=None, **seen):
        (hearing,) = self.pending(culprits)
        self.run(hearing.at, failure, hearing.loan, **seen)
        return hearing


def test_a_tree_with_nothing_of_its_own_costs_no_run():
    bench = Bench()
    bench.run("bad", BUG), bench.run("good"), bench.run("c5", BUG), bench.run("c4")
    assert bench.pending({"c5": ("c4",)}) == []


def test_what_runs_make_for_themselves_is_not_lent():
    bench = Bench("cache", "data")
    bench.run("bad", BUG, sought=("cache/a",))
    assert bench.pending() == []
    bench.run("good", made=("cache/a",))
    assert bench.witness(BUG).loan.supplied == ("data",)


def test_a_search_that_gives_up_at_its_first_end_still_gets_a_witness():
    bench = Bench("data")
    bench.run("bad", LACK, wanted=("data",))
    assert [hearing.at for hearing in bench.audit.pending({}, concluded=True)] == ["bad"]


def test_a_file_is_supplied_only_if_it_changes_the_result():
    for failure, supplied, evidence in ((BUG, (), 2), (LACK, ("data",), 0)):
        bench = Bench("data", "notes")
        bench.run("bad", failure), bench.run("good")
        bench.witness(BUG, used=("data",))
        assert (bench.audit.given.supplied, len(bench.audit.evidence)) == (supplied, evidence)


def test_amendments_are_the_same_after_a_resume():
    bench = Bench("data")
    bench.run("bad", LACK), bench.run("good"), bench.witness(BUG, used=("data",))
    bench.run("bad", BUG)
    for count in (3, 4):
        resumed = Bench("data").audit
        resumed.update(bench.trials[:count])
        assert (resumed.given, len(resumed.evidence)) == (Amendments(("data",)), count - 3)


def test_two_causes_with_one_signature_are_told_apart_at_the_culprit():
    bench = Bench("data", deterministic=True)
    bench.run("bad", BUG), bench.run("good"), bench.witness(BUG)
    bench.run("c4", BUG), bench.run("c3")
    assert bench.witness(None, {"c4": ("c3",)}).at == "c4"
    assert bench.audit.given.supplied == ("data",)


def test_a_file_that_is_only_tested_for_is_supplied_once_chance_is_ruled_out():
    bench, culprits = Bench("marker"), {"bad": ("good",)}
    for _ in range(6):
        bench.run("bad", LACK), bench.run("good")
    for _ in range(3):
        assert bench.audit.given.supplied == ()
        bench.witness(BUG, culprits)
    assert bench.audit.given.supplied == ("marker",)


def test_a_flaky_failure_that_a_witness_misses_changes_nothing():
    bench, culprits = Bench("notes"), {"bad": ("good",)}
    bench.run("bad", BUG), bench.run("good"), bench.witness(None), bench.run("bad")
    assert (bench.pending(culprits), bench.audit.given) == ([], Amendments())


@pytest.mark.parametrize(("failure", "hopeless"), [(None, False), (BUG, True), (LACK, False)])
def test_edits_stop_a_bisect_only_if_they_give_another_failure(failure, hopeless):
    bench = Bench(deterministic=True)
    bench.run("bad", LACK, edited=("config",)), bench.run("good")
    assert bench.witness(failure).loan.edits == ("config",)
    assert (bench.audit.hopeless, bench.pending()) == (hopeless, [])


@pytest.mark.parametrize(
    "seen", [{"foreign": (Foreign("/s/p/a.py", "a copy", ("/s/p", "p")),)}, {"refused": ("/env",)}]
)
def test_a_remedy_is_tried_once(seen):
    bench = Bench()
    bench.run("bad", BUG, **seen)
    assert (bench.audit.hopeless, bench.audit.evidence) == (False, [])
    bench.run("bad", BUG, **seen)
    assert bench.audit.hopeless


@pytest.mark.parametrize(("value", "supplied"), [(2.1, ()), (1.1, ("data",))])
def test_a_shift_that_the_users_files_undo_is_no_regression(value, supplied):
    bench, culprits = Bench("data", metric=True), {"bad": ("good",)}
    bench.run("bad", value=2.0), bench.run("good", value=1.0)
    while bench.pending(culprits):
        bench.witness(None, culprits, value=value)
    assert bench.audit.given.supplied == supplied


def test_the_branches_that_imply_a_culprit_are_heard_in_its_place():
    bench = Bench("data")
    bench.run("bad", BUG), bench.run("good"), bench.witness(BUG)
    bench.run("left", BUG), bench.run("right", BUG)
    assert [hearing.at for hearing in bench.pending({"fork": ("good",)})] == ["left", "right"]
