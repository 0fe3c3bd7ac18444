"""Whose fault it is when a bisect or a sweep breaks off."""

import dataclasses
import itertools

import pytest

import bireme as api
from bireme_bisect.bisection.policy import BisectPolicy
from bireme_bisect.sweep.policy import SweepPolicy
from bireme_jobs.failures.signature import make_failure
from bireme_launcher.client.launcher import Slot
from support.cli import write_job


@dataclasses.dataclass
class Kind:
    function: object
    resume: object
    policy: type
    options: dict


KINDS = {
    "bisect": Kind(api.bisect, api.resume_bisect, BisectPolicy, {"deterministic": True}),
    "sweep": Kind(api.sweep, api.resume_sweep, SweepPolicy, {"jobs": 1}),
}


@pytest.fixture(params=KINDS)
def kind(request, bireme, monkeypatch):
    monkeypatch.setenv("BIREME_HOME", str(bireme.home))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return KINDS[request.param]


@pytest.fixture
def start(kind, tmp_path):
    job = write_job(tmp_path, {"roles": {"t": {"command": "[ $N -lt 3 ]"}}})
    return lambda **more: kind.function(job, over="env.N=1..4", **kind.options, **more)


def spoil(patch, numbers, failure, **fields):
    """The runs of these numbers, counted from 1, end in `failure`. Gives the IDs of all runs."""
    run, made = Slot.run, []

    def spoiled(*arguments, **keywords):
        result = run(*arguments, **keywords)
        made.append(result.id)
        if len(made) not in numbers:
            return result
        return dataclasses.replace(result, state="failed", failure=failure, **fields)

    patch.setattr(Slot, "run", spoiled)
    return made


def resumes_to_the_right_answer(kind):
    result = kind.resume("last")
    assert result.state == "finished"
    if isinstance(result, api.SweepResult):
        assert [(cell.runs, cell.failures) for cell in result.cells] == [(1, 0)] * 2 + [(1, 1)] * 2
    else:
        assert ([c.value for c in result.culprits], result.other_failures) == (["3"], ())


@pytest.mark.parametrize(
    ("word", "error", "number"),
    [("internal_error", api.InternalError, 2), ("input_error", api.InputError, 1)],
)
def test_a_run_that_says_nothing_of_the_job_is_neither_judged_nor_repeated(
    kind, start, word, error, number
):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(error, match="the reason"):
        made = spoil(patch, [number], make_failure(word, "the reason"), advice="the hint")
        start()
    result = api.status("last")
    assert (result.state, result.message, result.hint) == ("failed", "the reason", "the hint")
    assert (len(made), result.runs, result.cluster_faults) == (number, number - 1, 0)
    assert len(result.history) == result.runs
    resumes_to_the_right_answer(kind)


@pytest.mark.parametrize("broken", [["__init__"], ["run"], ["learn", "end"]], ids="+".join)
def test_a_bug_of_ours_is_stored_as_that(kind, start, broken):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(api.InternalError) as raised:
        for method in broken:
            patch.setattr(kind.policy, method, lambda *_: 1 / 0)
        start()
    result = api.status("last")
    assert (result.state, result.message) == ("failed", raised.value.message)
    assert "a bug in Bireme: ZeroDivisionError" in result.message and "Traceback" in result.hint
    resumes_to_the_right_answer(kind)


def test_what_the_callers_progress_raises_is_the_callers(kind, start):
    calls = itertools.count()

    def progress(_):
        if next(calls):
            raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        start(progress=progress)
    result = api.status("last")
    assert result.state == "failed" and "The progress callback raised" in result.message
    resumes_to_the_right_answer(kind)


def test_faults_of_the_cluster_are_retried_but_not_for_ever(kind, start):
    fault = make_failure("cluster_fault", "the node left")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(api.ClusterError) as raised:
        spoil(patch, range(1, 100), fault, cluster_fault=True)
        start()
    result = api.status("last")
    assert (result.state, result.runs) == ("failed", 0)
    assert result.cluster_faults == (7 if isinstance(result, api.SweepResult) else 6)
    assert f"lost {result.cluster_faults} runs in a row: the node left" in raised.value.message
