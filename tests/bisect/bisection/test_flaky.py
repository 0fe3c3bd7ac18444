"""`bireme bisect` with real processes whose results cannot be trusted."""

import sys

ENDS = ("--good", "c0", "--bad", "main")
SURE = ("--confidence", "0.999")


def commits(result):
    return [culprit["commit"] for culprit in result["culprits"]]


def test_a_flaky_crash_amid_other_crashes_and_unbuildable_commits(bisect, replayed, tmp_path, dice):
    # Half a hundred commits do not build, though not the two that the answer rests on.
    spared = {replayed["00e596e"], *replayed.git("rev-parse", "00e596e^@").split()}
    between = replayed.git("rev-list", "--topo-order", "30b7032", "^bd84409").split()
    unbuildable = {*between[4::8], *between[180:215]} - spared
    (tmp_path / "unbuildable").write_text("\n".join(unbuildable))
    script = f"""
        if [ {dice(41)} -lt 10 ]; then echo 'OSError: the data server is busy' >&2; exit 1; fi
        if grep -qx bad state && [ {dice()} -lt 30 ]; then kill -SEGV $$; fi
    """
    setup = f"! grep -q $BIREME_COMMIT {tmp_path}/unbuildable"
    ends = ("--good", "bd84409", "--bad", "30b7032")
    result = bisect(*ends, *SURE, "--setup", setup, "--", script, cwd=replayed.path)
    (culprit,) = result["culprits"]
    assert (culprit["commit"], culprit["merge"]) == (replayed["00e596e"], replayed["84aea8a"])
    assert culprit["after"]["signal"] == "SIGSEGV"
    assert culprit["old"] < 0.1 < culprit["new"] < 0.7
    assert any("data server" in other["description"] for other in result["other_failures"])
    built = [
        run["at"] for run in result["history"] if run["built"] and run["at"] not in unbuildable
    ]
    assert len(built) == len(set(built))


def test_several_slots_and_trusted_failures(bisect, repo, dice):
    repo.line(32, lambda i: {"rate": "85" if i >= 13 else "0"})
    result = bisect(*ENDS, *SURE, "--trust-failures", "-j3", "--", f"[ {dice()} -ge $(cat rate) ]")
    assert commits(result) == [repo["c13"]]


def test_a_run_that_no_longer_matters_is_cancelled(bisect, repo):
    # Only the commits around the culprit, and the ends, ever finish.
    repo.line(5, lambda i: {"t": "sleep 500" if i == 3 else f"exit {int(i >= 1)}"})
    result = bisect(*ENDS, "--deterministic", "-j5", "--", "sh", "t")
    assert commits(result) == [repo["c1"]]
    assert result["cancelled"] >= 1


def test_a_range_with_no_culprit_says_which_rates_it_rules_out(bisect, repo):
    repo.line(8, lambda i: {})
    result = bisect(*ENDS, "--", "true", code=1)
    assert (result["outcome"], result["culprits"]) == ("not_reproduced", [])
    assert "rules out rates of" in result["message"]


def test_a_hang_can_be_the_failure(bisect, repo):
    repo.line(4, lambda i: {"t": "sleep 500" if i >= 3 else "true"})
    result = bisect(*ENDS, "--deterministic", "--timeout", "2s", "--", "sh", "t")
    assert (commits(result), result["failure"]["kind"]) == ([repo["c3"]], "timeout")


def test_match_and_any_failure_override_the_signature(bisect, repo):
    def script(i):
        first = "echo 'table overflow'; exit 3"
        return {"t": "true" if i < 3 else first if i < 12 else "echo 'table overflow'; exit 4"}

    repo.line(16, script)
    for flags in (["--match", "^table over"], ["--any-failure"]):
        result = bisect(*ENDS, "--deterministic", *flags, "--", "sh", "t")
        assert commits(result) == [repo["c3"]]
        assert "code 3" in result["culprits"][0]["after"]["message"]
    missed = bisect(*ENDS, "--deterministic", "--match", "underflow", "--", "sh", "t", code=1)
    assert "its logs do not match underflow" in missed["message"]


def test_pytest_where_another_test_always_fails(bisect, repo):
    tests = "def test_old():\n    assert 1 == 2\n\ndef test_new():\n    assert {}\n"
    repo.line(5, lambda i: {"test_it.py": tests.format(i < 2)})
    command = ("--", sys.executable, "-m", "pytest", "-q")
    result = bisect(*ENDS, "--deterministic", *command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert commits(result) == [repo["c2"]]


def test_a_metric_from_a_plain_commands_output(bisect, repo, dice):
    repo.line(16, lambda i: {"level": "500" if i < 9 else "300"})
    command = f"echo speed: $(( $(cat level) + {dice()} / 2 ))"
    result = bisect(*ENDS, *SURE, "--metric", r"speed=speed: (\d+)", "-j2", "--", command)
    (culprit,) = result["culprits"]
    assert culprit["commit"] == repo["c9"]
    assert 480 < culprit["old"] < 570 and 280 < culprit["new"] < 370
    assert any("--share-nodes" in warning for warning in result["warnings"])


def test_a_metric_that_is_never_reported(bisect, repo):
    repo.line(4, lambda i: {})
    result = bisect(*ENDS, "--metric", "loss", "--", "true", code=1)
    assert "did not report the metric loss" in result["message"]
