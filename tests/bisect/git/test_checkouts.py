"""Our checkouts: right for each commit, and no trace in the user's repository."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bireme_bisect.git.command import GitError
from bireme_bisect.git.worktree import RevertConflict
from bireme_jobs.errors import InputError


def contents(checkout):
    return {name: Path(checkout.root, name).read_text() for name in checkout.files}


def test_a_move_touches_only_what_changed_and_keeps_build_products(repo, pool):
    repo.line(2, lambda i: {"same": "x"})
    with pool(repo.path).lease() as lease:
        first = lease.move(repo["c0"])
        before = (lease.root / "same").stat().st_mtime_ns
        (lease.root / "product").write_text("built")
        second = lease.move(repo["c1"])
        assert contents(second) == {"number": "1", "same": "x"}
        assert (lease.root / "same").stat().st_mtime_ns == before
        assert (lease.root / "product").exists()
    assert first.files["same"] == second.files["same"]
    assert first.files["number"] != second.files["number"]


def test_a_dirty_repository_is_left_exactly_as_it_was(repo, pool, tmp_path, monkeypatch):
    repo.line(3, lambda i: {"a": "committed"})
    repo.write({"a": "edited", "staged": "new", "untracked": "u"})
    repo.git("add", "staged")
    repo.write({".git/hooks/post-checkout": f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n"})
    os.utime(repo.path / "number", (1, 1))
    old, new = repo["c0"], repo["c2"]
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
    before = repo.snapshot()
    checkouts = pool(repo.path)
    with checkouts.lease() as lease:
        files = contents(lease.move(old))
        lease.move(new, reverting=new)
    assert files == {"number": "0", "a": "committed", "staged": "new", "untracked": "u"}
    assert repo.snapshot() == before
    assert not (tmp_path / "hook-ran").exists()
    assert "Uncommitted changes to a " in checkouts.overlay.warnings[0]


def test_untracked_links_lead_to_the_commits_code_and_the_users_data(repo, pool, tmp_path):
    repo.line(2, lambda i: {"src/t": str(i), "sub/x": "", ".gitignore": "/data\n"})
    repo.write({"data/d": "data", "../beside": "beside"})
    links = {"lib": repo.path / "src", "sub/t": repo.path / "src/t", "back": "../project/src/t"}
    links |= {"d": repo.path / "data/d", "out": "../beside", "near": "src/t"}
    for name, target in links.items():
        (repo.path / name).symlink_to(target)
    with pool(repo.path).lease() as lease:
        lease.move(repo["c0"])
        read = [(lease.root / n).read_text() for n in ("lib/t", *list(links)[1:])]
    assert read == ["0", "0", "0", "data", "beside", "0"]
    assert not pool(repo.path).overlay.warnings
    repo.commit("links")
    assert "lib is a committed link" in pool(repo.path).overlay.warnings[0]


def test_an_untracked_repository_within_the_tree_is_there_too(repo, new_repo, pool):
    commit = repo.commit("one")
    inner = new_repo("project/vendor/dep")
    inner.commit("one", {"a": "1", ".gitignore": "junk"})
    inner.write({"b": "2", "junk": ""})
    new_repo("project/vendor/dep/deeper").commit("one", {"c": "3"})
    with pool(repo.path).lease() as lease:
        files = contents(lease.move(commit))
    expected = {"a": "1", "b": "2", "deeper/c": "3", ".gitignore": "junk"}
    assert files == {f"vendor/dep/{name}": text for name, text in expected.items()}


def test_checkouts_are_locked_and_then_reused(repo, pool):
    repo.commit("one")
    with pool(repo.path).lease() as first, pool(repo.path).lease() as second:
        assert first.root != second.root
    with pool(repo.path).lease() as again:
        assert again.root == first.root


def test_git_describe_works_in_a_checkout(repo, pool):
    repo.commit("one")
    repo.git("tag", "-a", "v1", "-m", "v1")
    with pool(repo.path).lease() as lease:
        lease.move(repo.commit("two", {"a": "b"}))
        described = subprocess.check_output(["git", "describe", "--dirty"], cwd=lease.root)
    assert described.decode().startswith("v1-1-g")
    assert b"dirty" not in described


@pytest.mark.parametrize("kind", ["bare", "worktree", "sparse", "partial", "sha256"])
def test_every_kind_of_repository_gives_whole_commits(new_repo, pool, tmp_path, kind):
    repo = new_repo("source", *(["--object-format=sha256"] if kind == "sha256" else []))
    old = repo.commit("old", {"a/x": "1", "b/y": "1"})
    repo.commit("new", {"a/x": "2", "b/y": "2"})
    copy = tmp_path / "copy"
    if kind == "bare":
        repo.git("clone", "-q", "--bare", ".", copy)
    elif kind == "worktree":
        repo.git("worktree", "add", "-q", copy)
    elif kind == "partial":
        repo.git("config", "uploadpack.allowFilter", "true")
        repo.git("clone", "-q", "--filter=blob:none", f"file://{repo.path}", copy)
    else:
        repo.git("clone", "-q", ".", copy)
        if kind == "sparse":
            repo.git("-C", copy, "sparse-checkout", "set", "a")
    with pool(copy).lease() as lease:
        assert contents(lease.move(old)) == {"a/x": "1", "b/y": "1"}


def test_odd_file_names_survive(new_repo, pool):
    repo = new_repo("a project: with 'odd' name")
    names = ["-rf", "new\nline", "tab\there", "sp ace", "中文", os.fsdecode(b"caf\xe9"), "*"]
    commit = repo.commit("odd", dict.fromkeys(names, "x"))
    repo.write({f"untracked/{name}": "y" for name in names})
    with pool(repo.path).lease() as lease:
        assert contents(lease.move(commit)) == {
            **dict.fromkeys(names, "x"),
            **{f"untracked/{name}": "y" for name in names},
        }


@pytest.mark.parametrize("damage", ["edit", "lock", "index", "git", "all"])
def test_a_checkout_recovers_from_what_a_job_did_to_it(repo, pool, damage):
    repo.line(2, lambda i: {})
    repo.write({"untracked": "u"})
    with pool(repo.path).lease() as lease:
        lease.move(repo["c1"])
        (lease.root / "number").write_text("9")
        (lease.root / "untracked").write_text("v")
        if damage == "lock":
            (lease.root / ".git/index.lock").touch()
        elif damage == "index":
            (lease.root / ".git/index").write_text("rubbish")
        elif damage != "edit":
            shutil.rmtree(lease.root / ".git" if damage == "git" else lease.root)
        assert contents(lease.move(repo["c1"])) == {"number": "1", "untracked": "u"}


def test_untracked_files_yield_to_the_commit_and_pins_do_not(repo, pool):
    old = repo.commit("old", {"gone": "theirs", "t/old": "1", "t/test": "1", "x": "file"})
    repo.commit("new", {"gone": None, "t/old": None, "x": None, ".gitignore": "ignored\n"})
    repo.write({"gone": "mine", "t/test": "pinned", "x/below": "1", "ignored": "1"})
    repo.write({"env/pyvenv.cfg": "", "env/lib/big": "", "__pycache__/a.pyc": ""})
    checkouts = pool(repo.path, ["t"])
    repo.write({"t/test": "edited later"})
    with checkouts.lease() as lease:
        assert contents(lease.move(old)) == {"gone": "theirs", "t/test": "pinned", "x": "file"}
        assert contents(lease.move(repo["new"]))["gone"] == "mine"


def test_a_pin_is_not_written_through_a_commits_link(repo, pool, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (repo.path / "t").symlink_to(tmp_path / "elsewhere")
    old = repo.commit("old")
    repo.write({"t": None, "t/test": "pinned"})
    with pool(repo.path, ["t/test"]).lease() as lease:
        assert contents(lease.move(old)) == {"t/test": "pinned"}
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("pin", ["missing", ".", "..", ".git/config"])
def test_a_pin_must_be_a_part_of_the_project(repo, pool, pin):
    repo.commit("one")
    with pytest.raises(InputError, match="--pin"):
        pool(repo.path, [pin])


def test_the_users_own_build_product_looks_older_than_every_source(repo, pool):
    commit = repo.commit("one", {"source.c": ""})
    repo.write({"program": "built from the user's tree"})
    with pool(repo.path).lease() as lease:
        lease.move(commit)
        assert (lease.root / "program").stat().st_mtime < (lease.root / "source.c").stat().st_mtime


@pytest.fixture
def with_submodule(repo, new_repo):
    inner, library = new_repo("inner"), new_repo("library")
    inner.commit("i", {"deep": "deep"})
    library.git("submodule", "add", "-q", "../inner", "inner")
    library.commit("v1", {"version": "1"})
    library.commit("v2", {"version": "2"})
    repo.git("submodule", "add", "-q", "../library", "third/lib")
    repo.git("submodule", "update", "-q", "--init", "--recursive")
    for version in ("v1", "v2"):
        repo.git("-C", "third/lib", "checkout", "-q", library[version])
        repo.commit(version)
    return repo, library, inner


def test_submodules_follow_the_commit_from_local_copies(with_submodule, pool):
    repo, library, inner = with_submodule
    shutil.rmtree(library.path)
    shutil.rmtree(inner.path)
    before = repo.snapshot()
    with pool(repo.path).lease() as lease:
        for version in "121":
            files = contents(lease.move(repo[f"v{version}"]))
            assert (files["third/lib/version"], files["third/lib/inner/deep"]) == (version, "deep")
    assert repo.snapshot() == before


def test_a_submodule_with_no_local_copy_comes_from_its_url(with_submodule, pool, tmp_path):
    repo, library, _ = with_submodule
    repo.git("clone", "-q", f"file://{repo.path}", tmp_path / "clone")
    with pool(tmp_path / "clone").lease() as lease:
        assert contents(lease.move(repo["v1"]))["third/lib/inner/deep"] == "deep"
    shutil.rmtree(library.path)
    checkouts = pool(tmp_path / "clone")
    with checkouts.lease() as lease:
        assert "third/lib/version" not in lease.move(repo["v1"]).files
    assert "third/lib is left empty" in checkouts.submodules.warnings[0]


def test_a_submodule_that_git_would_leave_out_is_there_if_the_user_has_it(repo, new_repo, pool):
    new_repo("project/undeclared").commit("one", {"a": "1"})
    commit = repo.commit("one")
    with pool(repo.path).lease() as lease:
        assert contents(lease.move(commit)) == {"undeclared/a": "1"}


def test_a_submodule_commit_that_is_lost_is_an_error(with_submodule, pool):
    repo, _, _ = with_submodule
    repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},third/lib")
    repo.git("commit", "-qm", "lost")
    with pool(repo.path).lease() as lease:
        with pytest.raises(GitError, match="1111111 of submodule third/lib cannot be found"):
            lease.move(repo["HEAD"])
        assert contents(lease.move(repo["v1"]))["third/lib/version"] == "1"


def test_a_revert_applies_or_names_its_conflicts(repo, pool):
    repo.line(4, lambda i: {"bug": "yes" if i >= 1 else "no"})
    repo.commit("culprit", {"other": "1"})
    repo.commit("tip", {"later": "1"})
    with pool(repo.path).lease() as lease:
        with pytest.raises(RevertConflict, match=r"^number$"):
            lease.move(repo["tip"], reverting=repo["c1"])
        reverted = lease.move(repo["tip"], reverting=repo["culprit"])
        assert contents(reverted) == {"number": "3", "bug": "yes", "later": "1"}
        assert reverted.commit != repo["tip"]
