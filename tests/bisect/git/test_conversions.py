"""A checkout has the bytes that the user's own attributes, settings and filters give."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from bireme_bisect.git.command import GitError

ROT13 = "tr A-Za-z N-ZA-Mn-za-m"
RULES = ["", "text eol=crlf", "text eol=lf", "ident", "-text", "text", "filter=rot"]


def scramble(repo, command=ROT13, *options):
    for direction in ("clean", "smudge"):
        repo.git("config", *options, f"filter.rot.{direction}", command)


def test_any_walk_through_commits_gives_what_a_fresh_checkout_does(repo, pool, tmp_path):
    rng = random.Random(1)

    def files(_):
        rules = {f"{d}.gitattributes": f"*.txt {rng.choice(RULES)}\n" for d in ("", "a/", "a/b/")}
        texts = {f"{d}f.txt": f"$Id$\n{rng.choice('xxxy')}\n" for d in ("", "a/", "a/b/", "c/")}
        return {name: text for name, text in rules.items() if rng.random() < 0.7} | texts

    repo.line(12, files)
    scramble(repo, "tr xy yx")
    seen = {}
    for session in range(2):
        with pool(repo.path).lease() as lease:
            for number in rng.sample(range(12), 12):
                fresh = tmp_path / f"fresh-{session}-{number}"
                repo.git("worktree", "add", "-q", "--detach", fresh, f"c{number}")
                for name, token in lease.move(repo[f"c{number}"]).files.items():
                    content = (lease.root / name).read_bytes()
                    assert content == (fresh / name).read_bytes(), (number, name)
                    assert seen.setdefault(token, content) == content


@pytest.mark.parametrize(
    "where", ["config", "info", "file", "untracked", "included", "conditional", "worktree"]
)
def test_a_setting_made_between_two_bisects_is_obeyed(repo, pool, tmp_path, where):
    commit = repo.commit("one", {"d/a": "x\n"})
    with pool(repo.path).lease() as lease:
        first = lease.move(commit)
    rule, setting = "* text eol=crlf\n", "[core]\nautocrlf = true\n"
    (tmp_path / "more").write_text(setting)
    if where == "config":
        repo.git("config", "core.autocrlf", "true")
    elif where == "info":
        repo.write({".git/info/attributes": rule})
    elif where == "file":
        repo.write({"../rules": rule})
        repo.git("config", "core.attributesFile", "../rules")
    elif where == "untracked":
        repo.write({"d/.gitattributes": rule, ".git/info/exclude": ".gitattributes\n"})
    elif where == "included":
        repo.git("config", "include.path", "../../more")
    elif where == "conditional":
        repo.git("config", "--global", f"includeIf.gitdir:{repo.path}/.path", tmp_path / "more")
    else:
        repo.git("config", "extensions.worktreeConfig", "true")
        repo.git("config", "--worktree", "core.autocrlf", "true")
    with pool(repo.path).lease() as lease:
        assert lease.move(commit).files["d/a"] != first.files["d/a"]
        assert (lease.root / "d/a").read_bytes() == b"x\r\n"


def test_a_setting_for_the_folder_of_our_checkouts_is_not_obeyed(repo, files_at, home, tmp_path):
    commit = repo.commit("one", {"a": "x\n"})
    (tmp_path / "more").write_text("[core]\nautocrlf = true\n")
    repo.git("config", "--global", f"includeIf.gitdir:{home}/.path", tmp_path / "more")
    assert files_at(repo.path, commit) == [{"a": b"x\n"}]


def test_attributes_and_settings_that_a_job_left_convert_nothing(repo, pool):
    repo.line(2, lambda i: {"a": f"{i}\n"})
    with pool(repo.path).lease() as lease:
        lease.move(repo["c0"])
        for name in (".gitattributes", ".git/info/attributes"):
            (lease.root / name).write_text("* text eol=crlf\n")
        repo.git("-C", lease.root, "config", "core.autocrlf", "true")
        lease.move(repo["c1"])
        assert (lease.root / "a").read_bytes() == b"1\n"


def test_an_encoding_that_comes_and_goes(repo, files_at):
    rule = "a working-tree-encoding=UTF-16LE\n"
    repo.line(2, lambda i: {"a": "é", ".gitattributes": rule * (1 - i)})
    seen = [files["a"] for files in files_at(repo.path, repo["c0"], repo["c1"], repo["c0"])]
    assert seen == [b"\xe9\0", "é".encode(), b"\xe9\0"]


def test_links_are_files_where_the_user_has_none(repo, pool):
    (repo.path / "link").symlink_to("a")
    commit = repo.commit("one", {"a": "#!x"})
    for links in ("true", "false", "true"):
        repo.git("config", "core.symlinks", links)
        repo.git("config", "core.fileMode", "false")
        with pool(repo.path).lease() as lease:
            lease.move(commit)
            assert (lease.root / "link").is_symlink() == (links == "true")
            assert os.access(lease.root / "a", os.X_OK)


def test_a_filter_is_the_script_of_the_commit(repo, pool):
    def files(i):
        script = f"#!/bin/sh\nsed s/x/{min(i, 1)}/\n"
        return {".gitattributes": "a filter=f\n", "a": "x\n", "z/smudge": script}

    repo.line(3, files)
    repo.git("config", "filter.f.smudge", "z/smudge")
    with pool(repo.path).lease() as lease:
        seen = []
        for name in ("c0", "c1", "c2"):
            token = lease.move(repo[name]).files["a"]
            seen.append(
                ((lease.root / "a").read_text(), token, (lease.root / "a").stat().st_mtime_ns)
            )
    assert [text for text, _, _ in seen] == ["0\n", "1\n", "1\n"]
    assert seen[0][1] != seen[1][1]
    assert seen[1] == seen[2]


def test_a_filter_finds_its_state_and_changes_only_a_copy(repo, pool, state_of, home):
    script = '#!/bin/sh\nd="$(git rev-parse --git-dir)/crypt"; echo >> "$d/log"; touch "$d/$$"\n'
    script += 'test "$(cat "$d/key")" = hunter2 && test "$(git config crypt.word)" = hunter2 && '
    repo.write({"local/filter": script + ROT13, ".git/crypt/key": "hunter2", ".git/crypt/log": ""})
    repo.git("config", "crypt.word", "hunter2")
    scramble(repo, "local/filter")
    repo.git("config", "filter.rot.required", "true")
    files = {".gitignore": "local\n", ".gitattributes": "a filter=rot\n", "a": "plain"}
    commit = repo.commit("one", files)
    before, checkouts = state_of(repo.path), pool(repo.path)
    with checkouts.lease() as lease:
        lease.move(commit)
        assert (lease.root / "a").read_text() == "plain"
        assert not (lease.root / "local").exists()
        on_disk = [p for p in home.rglob("*") if p.is_file() and p.resolve().is_relative_to(home)]
        assert not any(b"hunter2" in path.read_bytes() for path in on_disk)
        key = (lease.root / ".git/crypt/key").resolve()
    assert not key.exists()
    assert state_of(repo.path) == before
    assert not checkouts.overlay.warnings
    assert checkouts.checkout_check().state == "ok"
    repo.write({"a": "other"})
    assert "Uncommitted changes to a " in pool(repo.path).overlay.warnings[0]


def test_the_jobs_own_git_sees_a_clean_tree(repo, pool):
    scramble(repo)
    commit = repo.commit("one", {".gitattributes": "a filter=rot\n", "a": "plain"})
    repo.write({".git/info/exclude": "junk\n"})
    with pool(repo.path).lease() as lease:
        lease.move(commit)
        lease.move(commit)
        (lease.root / "junk").touch()
        assert subprocess.check_output(["git", "status", "--porcelain"], cwd=lease.root) == b""


@pytest.mark.parametrize("command", ["no-such-program --key hunter2", "false hunter2"])
def test_a_filter_that_fails_makes_the_commit_untestable(repo, pool, command):
    scramble(repo)
    old = repo.commit("old", {"a": "plain"})
    new = repo.commit("new", {".gitattributes": "a filter=rot\n", "a": "secret"})
    scramble(repo, command)
    with pool(repo.path).lease() as lease:
        with pytest.raises(GitError, match="the git filter rot failed") as raised:
            lease.move(new)
        lease.move(old)
        assert (lease.root / "a").read_text() == "plain"
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("by_url", [False, True])
def test_a_filter_that_the_user_does_without_is_reported(repo, pool, by_url):
    commit = repo.commit("one", {".gitattributes": "a filter=rot\n", "a": "stored"})
    scramble(repo, "false")
    checkouts = pool(f"file://{repo.path}" if by_url else repo.path)
    with checkouts.lease() as lease:
        lease.move(commit)
        assert (lease.root / "a").read_text() == "stored"
    check = checkouts.checkout_check()
    assert (check.state, "filter rot" in check.detail) == ("unchecked", True)


def test_settings_come_back_after_the_memory_is_emptied(repo, pool):
    repo.line(2, lambda i: {"a": f"{i}\n"})
    repo.git("config", "core.autocrlf", "true")
    with pool(repo.path).lease() as lease:
        lease.move(repo["c0"])
        shutil.rmtree(Path(repo.git("-C", lease.root, "config", "include.path")).parent)
        lease.move(repo["c1"])
        assert (lease.root / "a").read_bytes() == b"1\r\n"


def test_a_revert_is_filtered_and_renews_none_of_the_users_objects(repo, pool, state_of):
    scramble(repo)
    repo.commit("one", {".gitattributes": "a filter=rot\n", "a": "one"})
    tip = repo.commit("two", {"a": "two"})
    before = state_of(repo.path)
    with pool(repo.path).lease() as lease:
        lease.move(tip)
        lease.move(tip, reverting=tip)
        assert (lease.root / "a").read_text() == "one"
    assert state_of(repo.path) == before


def test_a_submodule_has_its_own_filters_also_for_a_commit_that_it_must_fetch(
    repo, new_repo, files_at, state_of
):
    library = new_repo("library")
    scramble(library)
    library.commit("v1", {".gitattributes": "a filter=rot\n", "a": "one"})
    repo.git("submodule", "add", "-q", "../library", "lib")
    old = repo.commit("old")
    scramble(new_repo("project/lib"))
    repo.git("update-index", "--cacheinfo", f"160000,{library.commit('v2', {'a': 'two'})},lib")
    repo.git("commit", "-qm", "new")
    before = state_of(repo.path)
    assert [f["lib/a"] for f in files_at(repo.path, old, repo["HEAD"])] == [b"one", b"two"]
    assert state_of(repo.path) == before
