"""A bisect with no good commit, and ends given as dates."""

from datetime import datetime, timedelta, timezone

import pytest

from bireme.keywords import fields_for
from bireme_bisect.bisection.options import Options
from bireme_bisect.git.dates import moment, resolve_end
from bireme_bisect.git.repository import discover
from bireme_jobs.errors import InputError

EXACT = ("--bad", "main", "--deterministic", "--no-priors")


def commits(result):
    return [culprit["commit"] for culprit in result["culprits"]]


def test_it_walks_back_in_growing_steps_and_resumes_where_it_was(answer, bisect, repo):
    repo.line(100, lambda i: {"t": f"exit {int(i >= 60)}"})
    first = bisect(*EXACT, "--max-runs=3", "--", "sh t", code=1)
    assert "--good" not in first["command"]
    result = answer("resume", first["id"], "--max-runs=20")
    assert (commits(result), result["old_ends"]) == ([repo["c60"]], [repo["c35"]])
    ran = [run["at"] for run in result["history"]]
    assert ran[:4] == [repo[f"c{i}"] for i in (99, 95, 83, 35)]
    assert len(set(ran)) == len(ran) <= 10


def test_a_flaky_failure_is_not_taken_to_end_at_a_lucky_guess(bisect, repo, dice):
    repo.line(70, lambda i: {"rate": "60" if i >= 45 else "0"})
    flags = ("--bad", "main", "--no-priors", "--confidence", "0.999")
    assert commits(bisect(*flags, "--", f"[ {dice()} -ge $(cat rate) ]")) == [repo["c45"]]


def test_a_metric_and_a_path(bisect, repo):
    repo.line(60, lambda i: {"level": f"{5 if i < 12 else 9}\n{i // 2}"})
    flags = ("--bad", "main", "--path", "level", "--metric", r"loss=(\d+)")
    assert commits(bisect(*flags, "--", "head -1 level")) == [repo["c12"]]


def test_a_guess_that_cannot_be_tested_is_stepped_round(bisect, repo):
    def files(i):
        return {"t": "exit 125" if 62 <= i < 68 else "exit 7" if i < 10 else f"exit {int(i >= 30)}"}

    repo.line(70, files)
    assert commits(bisect(*EXACT, "--", "sh t")) == [repo["c30"]]


def test_a_failure_as_old_as_the_history_blames_nothing(bisect, repo):
    repo.line(20, lambda i: {})
    result = bisect(*EXACT, "--", "false", code=1)
    assert (result["reason"], result["old_ends"], result["runs"]) == ("alike", [repo["c0"]], 4)
    assert "where the history starts" in result["notes"][0]
    assert bisect(*EXACT, "--", "true", code=1)["runs"] == 2
    assert "no commit before" in bisect("--bad", "c0", "--", "true", code=2)["error"]["message"]


def test_a_shallow_clone_is_walked_as_far_as_it_is_whole(bisect, repo, tmp_path):
    parents = {f"c{i}": [f"c{i - 1}"] if i else [] for i in range(30)}
    # The merge at c22 brings a branch that starts below the clone's depth.
    parents = {
        **dict(list(parents.items())[:22]),
        "side": ["c2"],
        **parents,
        "c22": ["c21", "side"],
    }
    repo.graph(parents, lambda name: {"name": name})
    clone = tmp_path / "clone"
    repo.git("clone", "-q", "--depth=9", f"file://{repo.path}", str(clone))
    result = bisect(*EXACT, "--", "false", cwd=clone, code=1)
    assert result["old_ends"] == [repo["c22"]]
    assert "shallow clone" in result["notes"][0] and "--unshallow" in result["hint"]


def test_a_test_that_old_commits_lack_is_to_be_pinned(bisect, repo):
    repo.line(8, lambda i: {"t": "exit 1"} if i > 5 else {})
    result = bisect(*EXACT, "--", "sh t", code=1)
    assert (result["reason"], result["culprits"]) == ("untestable_end", [])
    assert "--pin" in result["hint"]


NOW = datetime(2026, 3, 15, 12)


@pytest.mark.parametrize(
    ("text", "when"),
    [
        ("2026-03-01", datetime(2026, 3, 1, 23, 59, 59)),
        ("2026/3/1 9:05", datetime(2026, 3, 1, 9, 5)),
        ("2026-03-01T09:05:07Z", datetime(2026, 3, 1, 9, 5, 7, tzinfo=timezone.utc)),
        ("2026-03-01 09:05:07 +0200", datetime(2026, 3, 1, 7, 5, 7, tzinfo=timezone.utc)),
        ("2026-03-01T09:05-02", datetime(2026, 3, 1, 11, 5, tzinfo=timezone.utc)),
        ("2 weeks ago", NOW - timedelta(days=14)),
        ("Yesterday", NOW - timedelta(days=1)),
        ("v2026.1", None),
        ("last-release", None),
    ],
)
def test_dates(text, when):
    assert moment(text, NOW) == when


def test_a_date_is_the_commit_at_which_the_main_line_stood(bisect, repo):
    parents = {"a": [], "b": ["a"], "side": ["a"], "merge": ["b", "side"], "tip": ["merge"]}
    repo.graph(parents, lambda name: {"t": f"exit {int(name in ('merge', 'tip'))}"})
    # Commits are a second apart, from 22:13:21 on.
    flags = ("--good", "2023-11-14T22:13:23Z", "--bad", "2023-11-14T22:13:24Z", "--deterministic")
    result = bisect(*flags, "--", "sh t")
    assert (result["old_ends"], result["new_end"]) == ([repo["b"]], repo["merge"])
    repository = discover(str(repo.path))
    repo.git("tag", "2030.01.02", "a")
    assert resolve_end(repository, "2030.01.02", "--good") == repo["a"]
    for text, said in (
        ("2001-01-01", "no commit from 2001-01-01 or earlier"),
        ("2026-02-30", "no date that can be read"),
        ("03/04/2026", "either order"),
        ("mian", "names no commit"),
    ):
        with pytest.raises(InputError, match=said):
            resolve_end(repository, text, "--good")


def test_python_may_give_a_date_as_one():
    when = datetime(2026, 3, 1, 9, 5, 7, 123, timezone.utc)
    fields = fields_for(Options, {"good": when.date(), "bad": when})
    assert moment(fields["good"][0], NOW).date() == when.date()
    assert moment(fields["bad"], NOW) == when.replace(microsecond=0)
