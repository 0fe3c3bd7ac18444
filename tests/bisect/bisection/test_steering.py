"""`bireme bisect` with what is already known: results, suspects, and the changes themselves."""

import json
import random
from pathlib import Path

import pytest

from bireme_bisect.bisection import signs
from bireme_bisect.git.changes import Changed, read_changes
from bireme_bisect.git.repository import discover

ENDS = ("--good", "c0", "--bad", "main")
EXACT = (*ENDS, "--deterministic")
TEST = ("--", "grep -qx good state")


def commits(result):
    return [culprit["commit"] for culprit in result["culprits"]]


@pytest.fixture
def history(repo):
    return repo.line(64, lambda i: {"state": "good" if i < 41 else "bad", "lib/a": str(i // 41)})


def test_known_results_steer_and_those_outside_the_range_are_counted(
    answer, bisect, history, tmp_path
):
    rows = [f"{history[f'c{i}'][:9]};{'Pass' if i < 41 else 'FAIL'}" for i in range(64)]
    (tmp_path / "ci.csv").write_text("\n".join(["Commit;Result", *rows, "", f"{'1' * 40};pass"]))
    flags = ("--good", "c2", "--bad", "main", "--deterministic", "--no-priors")
    first = bisect(*flags, "--known", tmp_path / "ci.csv", "--max-runs=2", *TEST, code=1)
    (tmp_path / "ci.csv").unlink()
    result = answer("resume", first["id"], "--max-runs=9")
    assert (commits(result), result["runs"]) == ([history["c41"]], 4)
    assert result["notes"] == ["62 known results steered the search; 3 outside the range did not."]
    assert result["culprits"][0]["suspected"] == [
        "of the known runs, 0 of 39 failed without it and 23 of 23 with it"
    ]
    again = bisect(*flags, "--known", result["id"], *TEST)
    assert (commits(again), again["runs"]) == ([history["c41"]], 4)


def test_results_that_all_lie_outside_the_range_get_a_warning(bisect, repo, tmp_path):
    repo.line(3, lambda i: {"state": "bad" if i else "good"})
    (tmp_path / "ci.csv").write_text(f"commit,result\n{'1' * 40},fail\n")
    result = bisect(*EXACT, "--known", tmp_path / "ci.csv", *TEST)
    assert result["warnings"] == ["--known: none of the results is of a commit in the range."]


def test_wrong_hints_of_every_kind_only_cost_runs(bisect, history, tmp_path):
    rows = [f'{{"commit": "c{i}", "result": "{"pass" if i < 9 else "fail"}"}}' for i in range(64)]
    (tmp_path / "ci.jsonl").write_text("\n".join(rows))
    result = bisect(*ENDS, "--known", tmp_path / "ci.jsonl", "--suspect", "c50..c52", *TEST)
    assert commits(result) == [history["c41"]]
    assert not any(
        "known" in why or "--suspect" in why for why in result["culprits"][0]["suspected"]
    )


def test_a_suspect_is_a_revision_or_a_path_from_the_current_folder(bisect, history):
    folder = history.path / "lib"
    for suspect in ("c41", "a"):
        result = bisect(*EXACT, "--suspect", suspect, "--", "grep -qx 0 a", cwd=folder)
        assert (commits(result), result["runs"]) == ([history["c41"]], 4)
        assert f"--suspect {suspect}" in result["culprits"][0]["suspected"]
    blind = bisect(*EXACT, "--suspect", "c41", "--no-priors", *TEST)
    assert (blind["runs"], blind["culprits"][0]["suspected"]) == (8, [])
    assert "--suspect is not used" in blind["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--suspect", "lbi"], '"lbi" is neither a revision nor a path'),
        (["--suspect", "c0"], "c0 is not in the range"),
        (["--suspect", "../elsewhere"], "--suspect: "),
        (["--known", "none.csv"], 'no file "none.csv"'),
        (["--known", "x", "--all"], "--all and --known do not go together"),
        (["--cut-short", "--metric", "loss"], "--cut-short and --metric do not go together"),
        (["--metric-window", "5"], "--metric-window needs --metric"),
        (["--metric", "loss", "--metric-window", "0"], "must be from 1 to"),
        (["--ask", "--detach"], "--ask and --detach do not go together"),
    ],
)
def test_bad_hints_are_refused_before_any_run(bisect, repo, flags, said):
    repo.line(3, lambda i: {})
    assert said in bisect(*ENDS, *flags, "--", "true", code=2)["error"]["message"]


def test_the_change_that_fits_the_failure_is_tried_first(bisect, repo):
    def files(i):
        loader = "check_vocabulary_size() { echo vocabulary too small; exit 1; }" * (i >= 29)
        return {
            "docs/page.md": f"page {i}",
            f"tools/tool{i % 5}.sh": f"echo {i}",
            "loader.sh": f"{loader}\n{'check_vocabulary_size' * (i >= 29)}\n",
        }

    repo.line(64, files)
    result = bisect(*EXACT, "--", "sh loader.sh")
    assert (commits(result), result["runs"]) == ([repo["c29"]], 4)
    assert "vocabulary" in result["culprits"][0]["suspected"][-1]


def test_changes_are_read_whatever_they_hold(repo):
    repo.commit("root", {"a b.py": "one\ntwo\n"})
    repo.git("checkout", "-qb", "side")
    (repo.path / "blob").write_bytes(b"\0\xff")
    repo.commit("odd", {"naïve.py": "x" * 9000 + "\0\n3\t4\tfake\n"})
    repo.git("checkout", "-q", "main")
    repo.commit("empty")
    repo.git("merge", "-q", "--no-ff", "-m", "merge\n\n1\t2\tfake", "side")
    names = [repo[name] for name in ("main", "root", "empty", "odd")]
    repository, odd = discover(str(repo.path)), {"blob": 1, "naïve.py": 2}
    for first_parent, merged in ((False, {}), (True, odd)):
        changes = list(read_changes(repository, names, first_parent=first_parent))
        assert [change.commit for change in changes] == names
        assert [change.files for change in changes] == [merged, {"a b.py": 2}, {}, odd]


def test_each_sign_raises_a_commits_fit():
    paths = ["README.md", "other.py", "model/net.py", "third_party/lib", "model/table.py"]
    changes = [Changed(path, "", {path: 5}, "") for path in paths]
    changes.append(Changed("", "", {"model/table.py": 5}, "+ assert rowCount < limit"))
    clues = signs.Clues("table.py:7: bad row_count", {*paths[2::2], "third_party/lib/x.c"})
    found = signs.measure(changes, clues)
    readme, other, loaded, submodule, named, worded = signs.fits([s.strengths for s in found])
    assert readme < other < min(loaded, submodule) and max(loaded, submodule) < named < worded


def test_runs_are_cut_short_and_the_parent_is_run_whole(answer, bisect, repo, tmp_path):
    # Inside the range, a good commit's first run never ends.
    hang = f"! mkdir {tmp_path}/$BIREME_COMMIT || sleep 500"
    repo.line(16, lambda i: {"t": "exit 1" if i >= 5 else hang if i else "true"})
    first = bisect(*EXACT, "--no-priors", "--cut-short", "--max-runs=2", "--", "sh t", code=1)
    # As if the ends had taken these times, which a test cannot wait for.
    journal = Path(first["folder"], "journal.jsonl")
    session, *ends = map(json.loads, journal.read_text().splitlines())
    assert all(0 < end["seconds"] <= end["ended"] - end["started"] for end in ends)
    ends = [{**end, "seconds": seconds} for end, seconds in zip(ends, (0.4, 400), strict=True)]
    journal.write_text("".join(json.dumps(record) + "\n" for record in (session, *ends)))
    result = answer("resume", first["id"], "--max-runs=50")
    assert commits(result) == [repo["c5"]]
    assert [run["cut_short"] for run in result["history"] if run["at"] == repo["c4"]] == [
        True,
        False,
    ]
    assert "runs were cut short" in result["notes"][0]


@pytest.mark.long
def test_known_results_halve_the_runs_on_paddles_history(bisect, replayed, tmp_path):
    between = replayed.git("rev-list", "30b7032", "^bd84409").split()
    bad = {*replayed.git("rev-list", "--ancestry-path", "30b7032", "^00e596e").split()}
    bad.add(replayed["00e596e"])
    runs = {False: 0, True: 0}
    for seed in range(6):
        rng = random.Random(seed)
        rows = (f"{c},{'fail' if c in bad and rng.random() < 0.3 else 'pass'}" for c in between)
        (tmp_path / "ci.csv").write_text("\n".join(["commit,result", *rows]))
        for hinted in runs:
            throws = tmp_path / f"throws-{seed}-{hinted}"
            throws.write_text("".join(f"{rng.randrange(100)}\n" for _ in range(2000)))
            throw = f"$(head -1 {throws}; sed -i 1d {throws})"
            script = f"[ {throw} -ge 30 ] || grep -qx good state"
            flags = ("--no-priors", *("--known", tmp_path / "ci.csv") * hinted, "--", script)
            result = bisect("--good", "bd84409", "--bad", "30b7032", *flags, cwd=replayed.path)
            assert commits(result) == [replayed["00e596e"]]
            runs[hinted] += result["runs"]
    assert runs[True] <= runs[False] / 2, runs
