"""`bireme bisect` over commits, with results that can be trusted."""

import random
import shlex
import shutil
import subprocess
import sys
import venv

import pytest

from support import ROOT

TEST = ("--deterministic", "--", "grep", "-qx", "good", "state")
ENDS = ("--good", "c0", "--bad", "main")


def state(bad):
    return {"state": "bad" if bad else "good"}


def commits(result):
    return [culprit["commit"] for culprit in result["culprits"]]


def test_the_culprit_and_its_merge_in_paddles_history(bisect, replayed):
    result = bisect("--good", "bd84409", "--bad", "30b7032", *TEST, cwd=replayed.path)
    (culprit,) = result["culprits"]
    assert (culprit["commit"], culprit["merge"]) == (replayed["00e596e"], replayed["84aea8a"])
    assert (result["outcome"], result["candidates"], result["size"]) == ("found", [], 398)
    assert result["runs"] <= 12


def test_the_fix_in_paddles_history(bisect, replayed):
    result = bisect("--broken", "30b7032", "--fixed", "4a92e89", *TEST, cwd=replayed.path)
    assert commits(result) == [replayed["043f47b"]]


def test_the_paddle_history_config_against_a_clone_that_the_user_names(bisect, repo):
    kernel = "paddle/fluid/operators/math/concat.cu"
    repo.line(9, lambda i: {kernel: "inv_input_col" if i >= 5 else ""} if i >= 2 else {})
    repo.git("tag", "bd84409", "c0")
    repo.git("tag", "30b7032", "c8")
    result = bisect("--job", "configs/paddle-history/job.yaml", "--repo", repo.path, cwd=ROOT)
    assert (commits(result), result["mode"]) == ([repo["c5"]], "deterministic")


@pytest.mark.parametrize("seed", range(8))
def test_random_histories_with_merges_and_skips_agree_with_brute_force(bisect, repo, seed):
    rng = random.Random(seed)
    parents, has = {"n0": []}, {"n0": {"n0"}}
    for name in (f"n{number}" for number in range(1, 40)):
        recent = list(parents)[-5:]
        parents[name] = rng.sample(recent, min(len(recent), rng.choice((1, 1, 2))))
        has[name] = {name}.union(*(has[parent] for parent in parents[name]))
    goods = rng.sample([f"n{number}" for number in range(8)], 2)
    inside = sorted(has["n39"].difference(*(has[good] for good in goods)))
    culprit = rng.choice(inside)
    skipped = {name for name in inside if name != "n39" and rng.random() < 0.3}
    told = sorted(name for name in skipped if rng.random() < 0.5)
    repo.graph(
        parents,
        lambda name: {"code": "125" if name in skipped else str(int(culprit in has[name]))},
    )
    testable = set(inside) - skipped
    alike = [n for n in inside if all((n in has[t]) == (culprit in has[t]) for t in testable)]

    flags = [f"--good={good}" for good in goods] + [f"--skip={name}" for name in told]
    flags += ["--bad=n39", "--deterministic", f"-j{1 + seed % 2 * 2}"]
    result = bisect(*flags, "--", "exit $(cat code)", code=int(len(alike) > 1))
    assert result["outcome"] == ("ambiguous" if len(alike) > 1 else "found")
    assert sorted(commits(result) + result["candidates"]) == sorted(repo[name] for name in alike)
    assert not {run["at"] for run in result["history"]} & {repo[name] for name in told}


FORKED = {"c0": [], "c1": ["c0"], "s1": ["c1"], "s2": ["s1"], "c2": ["c1"], "m": ["c2", "s2"]}


def test_first_parent_blames_the_merge(bisect, repo):
    repo.graph({**FORKED, "c3": ["m"]}, lambda name: state(name in ("s1", "s2", "m", "c3")))
    assert commits(bisect(*ENDS, "--first-parent", *TEST)) == [repo["m"]]


def test_a_bug_on_two_branches_is_not_blamed_on_the_commit_where_they_part(bisect, repo):
    repo.graph({**FORKED, "c3": ["m"]}, lambda name: state(name not in ("c0", "c1")))
    result = bisect(*ENDS, "--no-priors", *TEST[1:], code=1)
    assert (result["reason"], result["culprits"]) == ("contradiction", [])
    assert f"but {repo['c1'][:7]}, where their branches part, does not" in result["message"]
    assert repo["c2"][:7] in result["hint"]


def test_a_bad_merge_base_means_a_fix_on_the_good_side(bisect, repo):
    repo.graph(FORKED, lambda name: state(name != "s2"))
    result = bisect("--good", "s2", "--bad", "c2", *TEST, code=1)
    assert f"The merge base, {repo['c1'][:7]}, is already bad" in result["message"]
    assert f"--broken {repo['c1'][:7]} --fixed {repo['s2'][:7]}" in result["hint"]


def test_path_limits_the_commits_that_are_run(bisect, repo):
    repo.line(21, lambda i: {"lib/a": str(i // 3), **state(i >= 12), "late": str(i == 20)})
    result = bisect(*ENDS, "--path", "lib", *TEST)
    assert commits(result) == [repo["c12"]]
    assert {run["at"] for run in result["history"]} <= {
        repo[f"c{i}"] for i in (*range(0, 21, 3), 11, 20)
    }
    result = bisect(*ENDS, "--path=lib", "--deterministic", "--", "grep", "False", "late", code=1)
    assert (result["reason"], result["culprits"]) == ("outside_path", [])


@pytest.mark.parametrize("mode", [("--deterministic", "--verify-revert"), (), ("--all",)])
def test_path_does_not_blame_the_commit_after_a_change_elsewhere(bisect, repo, mode):
    repo.line(9, lambda i: {"src/a": str((i >= 4) + (i >= 7)), **state(i >= 5)})
    result = bisect(*ENDS, "--path=src", *mode, *TEST[1:], code=1)
    assert (result["reason"], result["culprits"], result["revert"]) == ("outside_path", [], None)
    words = shlex.split(result["hint"].partition("bireme bisect ")[2])
    assert f"--good {repo['c4'][:12]} --bad {repo['c6'][:12]}" in result["hint"]
    if "--deterministic" in mode:
        assert commits(bisect(*words)) == [repo["c5"]]


def test_a_broken_end_that_lacks_the_test_does_not_blame_the_commit_that_added_it(bisect, repo):
    repo.line(9, lambda i: {**state(i < 3), **({"t.sh": "grep -qx good state"} if i >= 6 else {})})
    flags = ("--broken", "c1", "--fixed", "c8")
    result = bisect(*flags, "--", "sh", "t.sh", code=1)
    assert result["reason"] == "untestable_end" and "--pin" in result["hint"]
    result = bisect(*flags, "--deterministic", "--pin", "t.sh", "--", "sh", "t.sh")
    assert commits(result) == [repo["c3"]]


def test_a_failed_run_gives_no_value_of_a_metric(bisect, repo):
    repo.line(3, lambda i: state(i >= 1))
    result = bisect(*ENDS, r"--metric=loss=(\d+)", "--", "echo 1; grep -qx good state", code=1)
    assert "a failed run gives no value of loss" in result["message"]
    assert "leave out --metric" in result["hint"]


def test_a_dirty_tree_is_untouched_and_a_subfolder_untracked_files_and_pins_work(bisect, repo):
    repo.line(8, lambda i: {"sub/state": state(i >= 3)["state"], "check": "exit 0"})
    repo.write({"sub/state": "good", "sub/run.sh": "sh ../check", "check": "grep -qx good state"})
    repo.git("add", "sub/state")
    before = repo.snapshot()
    flags = (*ENDS, "--deterministic", "--pin", "../check", "--", "sh", "run.sh")
    result = bisect(*flags, cwd=repo.path / "sub", env={"GIT_DIR": str(repo.path / ".git")})
    assert repo.snapshot() == before
    assert commits(result) == [repo["c3"]]


def test_nothing_that_one_commit_leaves_decides_anothers_result(bisect, repo):
    # The same size and, most likely, the same second: Python would trust the stale bytecode.
    repo.line(16, lambda i: {"lib.py": f"BAD = {int(i >= 11)}"})
    code = "import lib, os; assert not os.path.exists('left'); open('left', 'w'); exit(lib.BAD)"
    result = bisect(*ENDS, "--deterministic", "--", sys.executable, "-c", code)
    assert (commits(result), result["other_failures"]) == ([repo["c11"]], [])


def test_a_commit_that_moves_a_submodule(bisect, repo, new_repo):
    library = new_repo("library").line(2, lambda i: state(i == 1))
    repo.git("submodule", "add", "-q", "../library", "lib")
    for number in range(5):
        repo.git("-C", "lib", "checkout", "-q", library[f"c{int(number >= 2)}"])
        repo.commit(f"c{number}")
    assert commits(bisect(*ENDS, *TEST[:-1], "lib/state")) == [repo["c2"]]


def test_a_repository_by_url(bisect, repo, tmp_path):
    repo.line(5, lambda i: state(i >= 4))
    result = bisect(*ENDS, "--repo", f"file://{repo.path}", *TEST, cwd=tmp_path)
    assert commits(result) == [repo["c4"]]


def test_failed_builds_that_hide_the_culprit_give_its_candidates(bisect, repo):
    repo.line(12, lambda i: {**state(i >= 6), "build": f"exit {int(i in (5, 6))}"})
    result = bisect(*ENDS, "--setup", "sh build", *TEST, code=1)
    assert (result["outcome"], result["culprits"]) == ("ambiguous", [])
    assert set(result["candidates"]) == {repo[f"c{i}"] for i in (5, 6, 7)}
    assert result["other_failures"][0]["at"] == [repo["c5"], repo["c6"]]


def test_an_editable_install_of_the_users_tree(bisect, repo, tmp_path):
    project = (
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "pkg"\nversion = "1"\n'
    )
    repo.line(8, lambda i: {"pyproject.toml": project, "src/pkg/__init__.py": f"BAD = {i >= 5}"})
    venv.create(tmp_path / "env", symlinks=True)
    pytest.importorskip("hatchling", reason="the install is made with no network")
    pytest.importorskip("editables", reason="the install is made with no network")
    site = next((tmp_path / "env").glob("lib/*/site-packages"))
    install = ["install", "-q", "--no-build-isolation", "--no-index", "--prefix", tmp_path / "env"]
    subprocess.run([sys.executable, "-m", "pip", *install, "-e", repo.path], check=True)
    assert list(site.glob("*pkg*.pth"))
    python, code = tmp_path / "env/bin/python", "import pkg; assert not pkg.BAD"
    assert commits(bisect(*ENDS, "--deterministic", "--", python, "-c", code)) == [repo["c5"]]
    refusal = bisect(*ENDS, "--", python, "-I", "-c", code, code=2)["error"]
    assert "editable install of your own tree" in refusal["message"]


needs_compiler = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make"
)


@needs_compiler
def test_a_compiled_library_whose_job_lives_outside_the_repository(bisect, repo, tmp_path):
    def source(i):
        return {"lib.c": "syntax error" if i == 8 else f"int add(int a) {{ return a + {i // 5}; }}"}

    repo.line(16, source)
    job = tmp_path / "outside"
    job.mkdir()
    (job / "check.py").write_text(
        "import ctypes, os\n"
        "assert ctypes.CDLL(os.environ['BIREME_PREFIX'] + '/libadd.so').add(1) == 1\n"
    )
    (job / "job.yaml").write_text(
        "setup:\n"
        "  command: cc -shared -fPIC -o $BIREME_PREFIX/libadd.so $BIREME_CHECKOUT/lib.c\n"
        "  inputs: ['*.c']\n"
        f"roles: {{check: {{command: {sys.executable} check.py}}}}\n"
        "bisect: {repo: ../project, good: c0, bad: main}\n"
    )
    result = bisect("--job", "job.yaml", "--deterministic", "--no-priors", cwd=job)
    assert commits(result) == [repo["c5"]]
    # There are five versions of the source, and one is never needed.
    assert result["builds"] <= 4 < result["runs"]


@needs_compiler
def test_an_incremental_build_stays_incremental_and_right(bisect, repo, tmp_path):
    log = tmp_path / "compiled"
    makefile = f"prog: main.o big.o\n\tcc -o $@ $^\n%.o: %.c\n\techo $< >> {log}\n\tcc -c $<\n"
    repo.line(
        16,
        lambda i: {
            "Makefile": makefile,
            ".gitignore": "*.o\nprog\n",
            "big.c": "int big;",
            "main.c": f"int main() {{ return {int(i >= 6)}; }} // {i}",
        },
    )
    flags = (*ENDS, "--deterministic", "--setup", "make", "--incremental", "--", "./prog")
    result = bisect(*flags)
    assert commits(result) == [repo["c6"]]
    assert log.read_text().split().count("big.c") == 1
    assert log.read_text().split().count("main.c") == result["builds"] == result["runs"]
    again = bisect(*flags)
    assert (commits(again), again["builds"]) == ([repo["c6"]], 0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--good", "nope", "--bad", "main"], '--good: "nope" names no commit'),
        (["--good", "main", "--bad", "c0"], "The ends are swapped"),
        (["--good", "c3", "--bad", "main"], "are the same commit"),
        (["--good", "c0"], "--good needs --bad"),
        ([*ENDS, "--over", "env.N=1..4"], "do not go together"),
        ([*ENDS, "--match", "("], "is not a regular expression"),
        ([*ENDS, "--cpus", "-1"], "--cpus"),
        ([*ENDS, "--pin", "absent"], "--pin: there is no"),
        (["--over", "env.N=1.5..4"], "is not a range of integers"),
        (["--over", "evn.N=1..4"], '--over evn.N=1: unknown key "evn"'),
    ],
)
def test_bad_input_names_its_cause(bisect, repo, flags, cause):
    repo.line(4, lambda i: state(i >= 2))
    assert cause in bisect(*flags, *TEST, code=2)["error"]["message"]


def test_a_shallow_clone_that_lacks_the_range(bisect, repo, tmp_path):
    repo.line(8, lambda i: state(i >= 2))
    repo.git("clone", "-q", "--depth=2", f"file://{repo.path}", tmp_path / "shallow")
    error = bisect("--good", repo["c0"], "--bad", "HEAD", *TEST, cwd=tmp_path / "shallow", code=2)
    assert "shallow clone" in error["error"]["message"]
    assert "--unshallow" in error["error"]["hint"]


@pytest.mark.parametrize(
    ("command", "outcome", "cause"),
    [
        ("true", "not_reproduced", "Both ends behave alike: the bad end"),
        ("false", "not_reproduced", "both fail"),
        ("grep -qx bad state", "not_reproduced", "The ends are swapped"),
        ("exit 125", "inconclusive", "cannot be tested: exit code 125"),
        ("grep -qx bad state || exit 7; exit 1", "inconclusive", "fails too, but in another way"),
    ],
)
def test_ends_that_cannot_be_bisected_are_found_first(bisect, repo, command, outcome, cause):
    repo.line(30, lambda i: state(i >= 2))
    result = bisect(*ENDS, "--deterministic", "--", command, code=1)
    assert (result["outcome"], result["culprits"], result["candidates"]) == (outcome, [], [])
    assert cause in result["message"]
    # An end that says it cannot be tested is stepped round, until that is seen to be in vain.
    assert result["runs"] <= (9 if command == "exit 125" else 2)


def test_the_users_own_untracked_build_is_never_the_one_tested(bisect, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    repo.line(8, lambda i: {"Makefile": "built: state\n\tcp state built\n", **state(i >= 3)})
    repo.write({"built": "good"})
    # The default mode runs commits again, so cached builds are put back over the untracked file.
    result = bisect(*ENDS, "--setup", "make", "--", "grep", "-qx", "good", "built")
    assert commits(result) == [repo["c3"]]
    assert result["builds"] < result["runs"]
    assert {run["verdict"] for run in result["history"] if run["at"] == repo["c3"]} == {"fail"}


@pytest.mark.parametrize("skipped", ["c4", "c5"])
def test_a_skip_beside_the_change_is_not_put_down_to_an_untracked_script(bisect, repo, skipped):
    repo.line(9, lambda i: {"code": str(int(i >= 5))})
    repo.write({"check.sh": "exit $(cat code)"})
    flags = ("--good", "c0", "--bad", "main", "--deterministic", "--skip", skipped)
    result = bisect(*flags, "--", "sh check.sh", code=1)
    assert result["outcome"] == "ambiguous" and repo["c5"] in result["candidates"]
