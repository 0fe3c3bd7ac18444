import pytest

from bireme_launcher.controller.restart import Outcome, Restart, RestartPolicy


@pytest.mark.parametrize(
    ("outcome", "restart"),
    [
        (Outcome("failed", ran=True), Restart.SAME_NODES),
        (Outcome("failed", ran=True, fault="node_lost"), Restart.NEW_NODES),
        (Outcome("failed", ran=False, fault="node_lost"), Restart.NEW_NODES),
        (Outcome("failed", ran=False), Restart.NO),
        (Outcome("failed", ran=True, fault="disk_full"), Restart.NO),
        (Outcome("failed", ran=True, fault="internal_error"), Restart.NO),
        (Outcome("failed", ran=True, spoiled=True), Restart.NO),
        (Outcome("succeeded", ran=True, fault="node_lost"), Restart.NO),
        (Outcome("stopped", ran=True), Restart.NO),
    ],
)
def test_what_is_worth_another_attempt_while_restarts_and_time_last(outcome, restart):
    policy = RestartPolicy(max_restarts=2)
    assert policy.decide(1, outcome, time_left=True) is restart
    assert policy.decide(2, outcome, time_left=True) is Restart.NO
    assert policy.decide(1, outcome, time_left=False) is Restart.NO
