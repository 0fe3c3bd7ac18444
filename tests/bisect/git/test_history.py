"""The range of commits, held against git itself and against brute force."""

import random
import subprocess

import pytest

from bireme_bisect.git.details import describe, subjects
from bireme_bisect.git.history import (
    Ends,
    find_ends,
    from_top,
    listed_commits,
    load_range,
    merge_that_brought,
    with_commit,
)
from bireme_bisect.git.repository import discover, open_repository
from bireme_jobs.errors import InputError

FLAGS = ("--good", "--bad")
# A side branch, s1 and s2, forks at c1 and comes back at m.
MERGED = {
    "c0": [],
    "c1": ["c0"],
    "s1": ["c1"],
    "s2": ["s1"],
    "c2": ["c1"],
    "m": ["c2", "s2"],
    "c3": ["m"],
}


def opened(repo):
    return discover(str(repo.path))


def random_graph(rng, size):
    parents = {"n0": []}
    for number in range(1, size):
        recent = list(parents)[-5:]
        count = min(len(recent), rng.choice((1, 1, 2, 2, 3)))
        parents[f"n{number}"] = rng.sample(recent, count)
    return parents


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("first_parent", [False, True])
def test_the_range_is_the_one_git_bisect_searches(repo, seed, first_parent):
    rng = random.Random(seed)
    repo.graph(random_graph(rng, 40), lambda name: {"name": name})
    goods, bad = [repo["n3"], repo["n9"]], repo["n39"]
    option = ["--first-parent"] if first_parent else []
    listed = repo.git("rev-list", "--bisect-all", *option, bad, "--not", *goods)
    ours = load_range(opened(repo), goods, bad, first_parent=first_parent)
    assert set(ours) == {line.split()[0] for line in listed.splitlines()}
    assert all(len(above) <= 1 for above in ours.values()) or not first_parent


def test_the_merge_is_the_one_on_the_first_parent_line(repo):
    nested = {**MERGED, "t1": ["c0"], "t2": ["c1"], "t3": ["t2", "t1"], "m2": ["c3", "t3"]}
    repo.graph(nested, lambda name: {"name": name})
    found = {n: merge_that_brought(opened(repo), repo[n], repo["m2"]) for n in nested}
    merges = {"s1": "m", "s2": "m", "t1": "m2", "t2": "m2", "t3": "m2"}
    assert found == {name: repo[merges[name]] if name in merges else None for name in nested}


def test_a_good_commit_off_the_line_brings_its_merge_base(repo):
    repo.graph(MERGED, lambda name: {"name": name})
    assert find_ends(opened(repo), ["s2"], "c2", FLAGS).bases == (repo["c1"],)
    assert find_ends(opened(repo), ["s2", "c2"], "c3", FLAGS).bases == ()


def test_paths_narrow_the_range_but_keep_its_tip(repo):
    repo.line(9, lambda i: {"sub/a": str(i // 3)})
    ours = load_range(opened(repo), [repo["c0"]], repo["c8"], paths=["a"], prefix="sub")
    assert ours == {repo["c8"]: (repo["c6"],), repo["c6"]: (repo["c3"],), repo["c3"]: ()}
    with pytest.raises(InputError, match="no commit in the range touches --all"):
        load_range(opened(repo), [repo["c0"]], repo["c8"], paths=["--all"])


@pytest.mark.parametrize(
    "spec", ["a", ".", "*", "../top", ":/top", ":(top)top", ":!a", ":(glob)**/a", ":(literal)a"]
)
def test_a_pathspec_means_from_the_top_what_it_meant_in_its_folder(repo, spec):
    repo.line(9, lambda i: {"s[u]b/a": str(i // 3), "sub/a": str(i // 2), "top": str(i // 5)})
    theirs = repo.git("-C", "s[u]b", "rev-list", "c0..c8", "--", spec)
    assert theirs and repo.git("rev-list", "c0..c8", "--", from_top(spec, "s[u]b")) == theirs


def test_a_commit_that_paths_left_out_is_put_back_below_all_its_descendants(repo):
    graph = {"o": [], "a": ["o"], "gap": ["a"], "l": ["gap"], "r": ["gap"], "m": ["l", "r"]}
    repo.graph(graph, lambda name: {"src/a": "a" if name == "gap" else name, "name": name})
    ends = Ends((repo["o"],), repo["m"])
    narrow = load_range(opened(repo), ends.old, ends.new, paths=["src"])
    assert repo["gap"] not in narrow
    assert with_commit(opened(repo), narrow, ends, repo["o"]) == narrow
    whole = load_range(opened(repo), ends.old, ends.new)
    assert with_commit(opened(repo), narrow, ends, repo["gap"]) == whole


def test_a_skipped_range_leaves_out_its_start(repo):
    repo.line(6, lambda i: {})
    skipped = listed_commits(opened(repo), ["c1..c3", "c5"], "--skip")
    assert set(skipped) == {repo["c2"], repo["c3"], repo["c5"]}


@pytest.mark.parametrize("revision", ["--all", "--output=x", "^c1", "", "c0..c1", "c1:number"])
def test_only_a_commit_is_a_revision(repo, revision):
    repo.line(2, lambda i: {})
    with pytest.raises(InputError, match="names no commit"):
        opened(repo).resolve(revision, "--good")


def test_git_variables_of_a_hook_are_not_followed(repo, new_repo, monkeypatch):
    ours = repo.commit("ours")
    other = new_repo("other")
    other.commit("theirs", {"a": "b"})
    monkeypatch.setenv("GIT_DIR", str(other.path / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(other.path))
    assert opened(repo).tree == str(repo.path)
    assert opened(repo).resolve("HEAD", "--bad") == ours


def test_a_url_is_mirrored_and_kept_up_to_date(repo, tmp_path):
    repo.commit("one")
    url, home = f"file://{repo.path}", tmp_path / "state"
    assert open_repository(url, (), home).resolve("main", "--bad") == repo["one"]
    repo.commit("two")
    again = open_repository(url, (), home)
    assert {again.find(name) for name in ("main", "origin/main", "HEAD", "two")} == {repo["two"]}
    with pytest.raises(InputError, match="Cannot fetch"):
        open_repository(f"{url}-missing", (), home)


def test_a_shallow_clone_serves_the_range_that_it_has(repo, tmp_path):
    repo.line(10, lambda i: {})
    clone = tmp_path / "shallow"
    subprocess.run(["git", "clone", "-q", "--depth=4", f"file://{repo.path}", clone], check=True)
    assert len(load_range(discover(str(clone)), [repo["c6"]], repo["c9"])) == 3
    subprocess.run(["git", "fetch", "-q", "--depth=1", "origin", "c1"], cwd=clone, check=True)
    with pytest.raises(InputError, match="shallow clone that lacks part of the range"):
        load_range(discover(str(clone)), [repo["c1"]], repo["c9"])


@pytest.mark.parametrize(
    ("origin", "message", "link"),
    [
        ("git@github.com:a/b.git", "Merge pull request #12 from x/y", "github.com/a/b/pull/12"),
        ("https://me:token@github.com/a/b", "Use ☃ (#34)", "github.com/a/b/pull/34"),
        (
            "https://gitlab.com/a/b.git",
            "Merge\n\nSee merge request a/b!5",
            "gitlab.com/a/b/-/merge_requests/5",
        ),
        ("https://github.com/a/b", "Fix #7", None),
    ],
)
def test_details_name_the_pull_request(repo, origin, message, link):
    repo.commit("first", {"kept": "1"})
    repo.git("remote", "add", "origin", origin)
    repo.write({"odd name\n.txt": "x"})
    repo.git("add", "-A")
    repo.git("commit", "-qm", message)
    details = describe(opened(repo), repo["HEAD"])
    assert details.pull_request_url == (link and f"https://{link}")
    assert (details.author, details.files) == ("Test", ("odd name\n.txt",))
    assert subjects(opened(repo), [repo["HEAD"], repo["first"]]) == {
        repo["HEAD"]: message.partition("\n")[0],
        repo["first"]: "first",
    }
