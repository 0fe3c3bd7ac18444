"""The supervisor's decisions, with no processes and no clock."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bireme_jobs.jobfile.loader import from_document
from bireme_launcher.controller.follow import Follower, number
from bireme_launcher.controller.supervisor import ECHO_WAIT, FORGIVE, Action, Supervisor, Verdict
from bireme_launcher.node.reaper import Masker

STOP = ["mark", "terminate"]


def started(pserver=None, trainer=None, **keys):
    roles = {
        "pserver": {"command": "p", **(pserver or {})},
        "trainer": {"command": "t", "replicas": 2, **(trainer or {})},
    }
    supervisor = Supervisor(from_document({"roles": roles, **keys}, Path("/")), 0)
    assert kinds(supervisor, 0) == ["start"]
    return supervisor


def kinds(supervisor, now):
    return [action.kind for action in supervisor.decide(now)]


def test_services_are_ended_when_the_trainers_finish():
    supervisor = started()
    supervisor.exited("trainer.0", 0, 1)
    assert kinds(supervisor, 1) == []
    supervisor.exited("trainer.1", 0, 2)
    assert [supervisor.decide(now) for now in (2, 99)] == [
        [Action("terminate", ("pserver.0",))],
        [],
    ]
    supervisor.exited("pserver.0", 137, 99)
    assert (supervisor.finished, supervisor.verdict) == (True, Verdict("done"))


def test_a_replica_that_even_sigkill_does_not_end_is_left_behind():
    supervisor = started()
    supervisor.stop(10, at_once=False)
    for now in range(10, 30):
        for action in supervisor.decide(now):
            for name in action.replicas:
                supervisor.killed(name, now)
    assert supervisor.finished


def test_an_echo_waits_for_its_cause_but_not_for_ever():
    patient, told = started(), started()
    for supervisor in (patient, told):
        supervisor.exited("trainer.0", 1, 10, echo=True)
        assert kinds(supervisor, 11) == []
    told.exited("pserver.0", 139, 11)
    assert kinds(told, 11.5) == STOP
    assert [kinds(patient, 11.5), kinds(patient, 10 + ECHO_WAIT)] == [[], STOP]


def test_an_echo_is_not_restarted_alone_if_its_cause_ends_the_job():
    supervisor = started(trainer={"max_restarts": 1})
    supervisor.exited("trainer.0", 1, 10, echo=True)
    supervisor.exited("pserver.0", 139, 11)
    assert kinds(supervisor, 20) == STOP


def test_restarts_back_off_up_to_a_limit_and_are_no_stall():
    supervisor = started({"max_restarts": 8}, restart_delay="10s", stall_timeout="5s")
    delays, now = [], 0
    for _ in range(8):
        supervisor.exited("pserver.0", 1, now)
        (restart,) = supervisor.decide(now := now + 1)
        delays.append(restart.delay)
        assert kinds(supervisor, now + restart.delay - 1) == []
        now += restart.delay
        assert kinds(supervisor, now) == ["start"]
    assert delays == [10, 20, 40, 80, 160, 320, 320, 320]


@pytest.mark.parametrize(
    ("delay", "steps", "unrecovered"),
    [("1h", (), True), ("0s", (0, 0.5), True), ("0s", (0, 0.5, 3), False), ("0s", (), False)],
    ids=["not back yet", "no step since", "stepped since", "prints no steps"],
)
def test_a_service_that_crashed_as_the_trainers_finished_is_not_passed_over(
    delay, steps, unrecovered
):
    supervisor = started({"max_restarts": 1, "restart_delay": delay})
    for now in (0, 0.5, 1, 2, 3):
        if now in steps:
            supervisor.stepped("trainer.0", {"step": 2 * now}, now)
        if now == 1:
            supervisor.exited("pserver.0", 1, now)
        supervisor.decide(now)
    for name in ("trainer.0", "trainer.1"):
        supervisor.exited(name, 0, 4)
    supervisor.decide(4)
    assert (supervisor.verdict, supervisor.unrecovered) == (
        Verdict("done"),
        ["pserver.0"] * unrecovered,
    )


def test_a_rank_that_only_showed_a_bar_as_it_loaded_does_not_lag():
    supervisor = started(stall_timeout="10s")
    for now in range(1, 60):
        supervisor.output("trainer.0", now)
        for name in ("trainer.0", "trainer.1")[: 1 + (now < 3)]:
            supervisor.stepped(name, {"bar2" if now < 3 else "bar100": now}, now)
        assert kinds(supervisor, now) == []


def test_an_early_service_is_forgiven_only_briefly_unless_it_ends_by_itself():
    strict, lenient = started(), started(framework="torch")
    for supervisor in (strict, lenient):
        supervisor.exited("pserver.0", 0, 1)
        supervisor.decide(2 + FORGIVE)
    assert (strict.verdict, lenient.verdict) == (Verdict("failed", ("pserver.0",)), None)


@pytest.mark.parametrize("other", [{}, {"service": False, "framework": "none"}])
def test_any_trainers_output_holds_off_a_stall_and_a_service_or_side_process_does_not(other):
    supervisor = started(other, stall_timeout="10s")
    supervisor.output("trainer.1", 8)
    supervisor.output("pserver.0", 17)
    assert [kinds(supervisor, now) for now in (17, 19, 20)] == [[], ["dump"], STOP]


@pytest.mark.parametrize(
    ("steps", "verdict"),
    [
        ({1: 1, 2: 2, 3: 3}, Verdict("lagging", ("trainer.1",))),
        ({1: 64}, None),
        ({1: 500, 2: 1000}, None),
        ({1: 1, 2: 2, 11: 3, 36: 4}, None),
    ],
    ids=["hung", "banner", "ahead", "has paused before"],
)
def test_who_lags_behind_a_peer_that_steps_each_second(steps, verdict):
    supervisor = started(stall_timeout="10s")
    for now in range(1, 60):
        supervisor.output("trainer.0", now)
        supervisor.stepped("trainer.0", {"step": now}, now)
        if now in steps:
            supervisor.stepped("trainer.1", {"step": steps[now]}, now)
        supervisor.decide(now)
    assert supervisor.verdict == verdict


def test_a_lost_node_beats_the_echo_that_told_of_it_first():
    supervisor = started()
    supervisor.exited("trainer.0", 1, 1, echo=True)
    supervisor.lost({"pserver.0"}, 2)
    assert (supervisor.verdict, kinds(supervisor, 2)) == (Verdict("fault"), STOP)


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from([b"s3cret", b"s3", b"s", b"ret", b" ", b"x"])), st.integers(1, 9))
def test_a_secret_is_masked_wherever_the_stream_is_cut(words, step):
    data, masker = b"".join(words), Masker([b"s3cret"])
    out = b"".join(masker.feed(data[at : at + step]) for at in range(0, len(data), step))
    assert out + masker.held == data.replace(b"s3cret", b"***")


def test_a_number_is_found_in_what_a_loose_pattern_catches():
    caught = ["0.25,", "[0.25]", "tensor(0.25,", "np.float32(0.25)", "2.5e-1;"]
    assert [number(text) for text in caught] == [0.25] * 5
    assert (number("n/a"), number("info")) == (None, None)


def test_a_million_values_make_a_small_journal_that_ends_with_the_last(tmp_path):
    log = tmp_path / "log"
    log.write_text("".join(f"\x1b[1mloss\x1b[0m {n}\r\n" for n in range(1, 1_000_001)))
    follower = Follower("t.0", log, tmp_path / "none", {"loss": r"^loss (\S+)$"}, None)
    events = list(follower.look(last=True))
    assert len(events) < 1100
    assert (events[-1].value, events[-1].count) == (1_000_000, 1_000_000)


@pytest.mark.parametrize(
    "pattern", [r"^auc (\S+)", r"aucs? (\S+)", r"aucx{0} (\S+)", r"top|auc (\S+)", r"(?i)AUC (\S+)"]
)
def test_skipping_blocks_loses_no_match(tmp_path, pattern):
    (tmp_path / "log").write_text("step\n" * 100_000 + "auc 0.5\n" + "step\n" * 100_000)
    follower = Follower("t.0", tmp_path / "log", tmp_path / "none", {"auc": pattern}, None)
    assert [event.value for event in follower.look(last=True)] == [0.5]
