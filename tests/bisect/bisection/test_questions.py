"""Several changes, reverts, and ranges of values."""

import pytest

ENDS = ("--good", "c0", "--bad", "main")
SEGFAULT = "kill -SEGV $$"
ENFORCE = "echo 'paddle.fluid.core.EnforceNotMet: holder_ should not be null' >&2; exit 1"


def commits(result):
    return [culprit["commit"] for culprit in result["culprits"]]


@pytest.mark.parametrize("mode", [["--deterministic"], []])
def test_a_fix_that_uncovers_a_second_bug_is_two_changes(bisect, repo, mode):
    repo.line(24, lambda i: {"t": SEGFAULT if i < 7 else ENFORCE if i < 16 else "true"})
    result = bisect("--broken", "c0", "--fixed", "main", "--all", *mode, "--", "sh", "t")
    first, second = result["culprits"]
    assert commits(result) == [repo["c7"], repo["c16"]]
    assert first["before"]["signal"] == "SIGSEGV"
    assert "EnforceNotMet" in first["after"]["message"]
    assert first["before"]["signature"] != first["after"]["signature"]
    assert (second["before"]["signature"], second["after"]) == (first["after"]["signature"], None)


def test_two_steps_of_a_metric_are_both_found(bisect, repo, dice):
    repo.line(24, lambda i: {"level": "100" if i < 6 else "400" if i < 17 else "800"})
    command = f"echo loss $(( $(cat level) + {dice()} / 4 ))"
    flags = ("--metric", r"loss=loss (\d+)")
    assert commits(bisect(*ENDS, *flags, "--all", "--", command)) == [repo["c6"], repo["c17"]]


def test_without_all_a_replaced_failure_is_noted(bisect, repo):
    repo.line(12, lambda i: {"t": "true" if i < 5 else SEGFAULT if i < 8 else ENFORCE})
    result = bisect(*ENDS, "--deterministic", "--", "sh", "t", code=1)
    assert set(result["candidates"]) == {repo[f"c{i}"] for i in (5, 6, 7, 8)}
    (note,) = result["notes"]
    assert "replaced another" in note and "SIGSEGV" in note and "--all" in note


def test_without_all_a_second_culprit_is_noted(bisect, repo):
    repo.line(32, lambda i: {"t": ENFORCE if i >= 28 else SEGFAULT if 6 <= i < 24 else "true"})
    result = bisect(*ENDS, "--deterministic", "--no-priors", "--", "sh", "t")
    assert commits(result) == [repo["c28"]]
    (note,) = result["notes"]
    assert "second culprit" in note and "SIGSEGV" in note


@pytest.mark.parametrize(
    ("later", "outcome"),
    [({"other": "good"}, "cured"), ({"other": "bad"}, "not_cured"), ({"a": "bad!"}, "conflict")],
)
def test_verify_revert(bisect, repo, later, outcome):
    for number, files in enumerate([{"a": "good", "other": ""}, {}, {"a": "bad"}, {}, later]):
        repo.commit(f"c{number}", files)
    before = repo.git("status", "--porcelain"), repo["HEAD"]
    result = bisect(*ENDS, "--deterministic", "--verify-revert", "--", "! grep -q bad a other")
    assert (commits(result), result["revert"]["outcome"]) == ([repo["c2"]], outcome)
    assert (repo.git("status", "--porcelain"), repo["HEAD"]) == before


def test_a_revert_of_a_flaky_failure_is_run_until_it_is_sure(bisect, repo, dice):
    for number, files in enumerate([{"rate": "0"}, {"rate": "75"}, {"other": ""}]):
        repo.commit(f"c{number}", files)
    flags = ("--trust-failures", "--verify-revert", "--confidence=0.998", "-j2")
    revert = bisect(*ENDS, *flags, "--", f"[ {dice()} -ge $(cat rate) ]")["revert"]
    assert revert["outcome"] == "cured" and revert["runs"] > 1


@pytest.fixture
def job(tmp_path):
    def write(text):
        (tmp_path / "job").mkdir()
        (tmp_path / "job/job.yaml").write_text(text)
        return "--job", tmp_path / "job/job.yaml"

    return write


def test_a_size_threshold_is_found_exactly(bisect, job):
    flags = job("roles: {train: {command: '[ $SIZE -lt 4099 ] || kill -SEGV $$'}}")
    result = bisect(*flags, "--over", "env.SIZE=760..7600", "--deterministic")
    (culprit,) = result["culprits"]
    assert (culprit["value"], culprit["previous"]) == ("4099", "4098")
    assert result["runs"] <= 16


def test_a_range_may_fall_and_be_too_wide_to_list(bisect, tmp_path):
    flags = ("--over", f"env.N={10**20}..-5", "--deterministic")
    result = bisect(*flags, "--", "[ ${#N} -gt 17 ] || [ $N -gt 12345678901234567 ]", cwd=tmp_path)
    assert result["culprits"][0]["value"] == "12345678901234567"


def test_listed_versions_through_setup_and_a_flaky_failure(bisect, job, dice):
    die = dice(at="$(cat $BIREME_PREFIX/version)")
    flags = job(
        "setup: {command: '[ $V != 2.8 ] && echo $V > $BIREME_PREFIX/version'}\n"
        "roles:\n  train:\n    command: |\n"
        f"      ! grep -q '^3.[1-9]' $BIREME_PREFIX/version || [ {die} -lt 30 ]\n"
    )
    versions = "setup.env.V=2.6,2.8,3.0,3.10,3.11,3.12"
    result = bisect(*flags, "--over", versions, "--confidence=0.999")
    assert result["culprits"][0]["value"] == "3.10"
    assert result["builds"] <= 7 < result["runs"]
