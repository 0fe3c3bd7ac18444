"""What a repository lacks is fetched as the user would fetch it, into our own storage."""

import base64
import hashlib
import http.server
import json
import os
import shutil
import threading

import pytest

from bireme_bisect.git.command import GitError
from bireme_bisect.git.details import describe
from bireme_bisect.git.history import commits_touching, load_range
from bireme_bisect.git.repository import discover

LFS = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


@pytest.fixture
def upstream(new_repo, home):
    if not shutil.which("git-lfs"):
        pytest.skip("needs git-lfs")
    upstream = new_repo("upstream")
    upstream.git("lfs", "install", "--skip-repo")
    upstream.commit("c0", {".gitattributes": LFS, "old.bin": "old", "w.bin": "w0"})
    upstream.commit("c1", {"old.bin": None, "w.bin": "w1"})
    return upstream


@pytest.fixture
def clone(new_repo, tmp_path):
    def make(source, *options):
        source.git("clone", "-q", *options, f"file://{source.path}", tmp_path / "clone")
        return new_repo("clone")

    return make


def weights(visited):
    return [files["w.bin"] for files in visited]


@pytest.mark.parametrize(
    "how", ["plain", "relative", "rewritten", "skip", "variable", "excluded", "storage", "second"]
)
def test_lfs_content_is_there_wherever_the_user_has_it(
    upstream, clone, files_at, state_of, monkeypatch, tmp_path, how
):
    repo = clone(upstream)
    if how == "relative":
        repo.git("remote", "set-url", "origin", "../upstream")
    elif how == "rewritten":
        repo.git("remote", "set-url", "origin", "work:upstream")
        repo.git("config", f"url.file://{tmp_path}/.insteadOf", "work:")
    elif how == "skip":
        repo.git("lfs", "install", "--local", "--skip-smudge")
    elif how == "variable":
        monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    elif how == "excluded":
        repo.git("config", "lfs.fetchexclude", "w.bin")
    elif how == "storage":
        repo.git(
            "config", "lfs.storage", shutil.move(repo.path / ".git/lfs", repo.path / ".git/big")
        )
    elif how == "second":
        repo.git("remote", "rename", "origin", "theirs")
        repo.git("remote", "add", "mine", tmp_path / "nowhere")
    os.utime(repo.path / "w.bin", (1, 1))
    commits, before = (repo["c1"], repo["c0"]), state_of(repo.path)
    visited = files_at(repo.path, *commits)
    assert (weights(visited), visited[1]["old.bin"]) == ([b"w1", b"w0"], b"old")
    assert state_of(repo.path) == before
    shutil.rmtree(upstream.path)
    assert weights(files_at(repo.path, *commits)) == [b"w1", b"w0"]


def test_lfs_by_url_and_in_a_submodule(upstream, repo, files_at):
    assert weights(files_at(f"file://{upstream.path}", upstream["c0"])) == [b"w0"]
    repo.git("submodule", "add", "-q", "../upstream", "lib")
    repo.git("-C", "lib", "checkout", "-q", "c0")
    commit = repo.commit("one")
    for place in (repo.path, f"file://{repo.path}"):
        assert files_at(place, commit)[0]["lib/w.bin"] == b"w0"


def test_an_lfs_file_that_stays_the_same_is_not_written_again(upstream, pool):
    later = upstream.commit("c2", {"other": ""})
    with pool(upstream.path).lease() as lease:
        lease.move(upstream["c1"])
        before = (lease.root / "w.bin").stat().st_mtime_ns
        lease.move(later)
        assert (lease.root / "w.bin").stat().st_mtime_ns == before


def test_a_lost_lfs_object_makes_its_commits_untestable(upstream, pool):
    shutil.rmtree(upstream.path / ".git/lfs")
    upstream.git("config", "lfs.skipdownloaderrors", "true")
    with pool(upstream.path).lease() as lease:
        with pytest.raises(GitError, match=r"Git LFS cannot supply .*\.bin"):
            lease.move(upstream["c0"])
        lease.move(upstream["c1"])
        assert (lease.root / "w.bin").read_text() == "w1"


def test_pointers_that_the_user_has_too_are_reported_also_after_a_resume(
    upstream, clone, pool, home
):
    upstream.git("lfs", "install", "--skip-repo", "--skip-smudge")
    checkouts = pool(clone(upstream).path)
    with checkouts.lease() as lease:
        lease.move(upstream["c0"])
        assert (lease.root / "old.bin").read_text().startswith("version ")
    check = type(checkouts)(checkouts.repository, checkouts.overlay, home).checkout_check()
    assert (check.state, "old.bin" in check.detail) == ("unchecked", True)


@pytest.mark.parametrize("by_url", [False, True])
def test_without_git_lfs_no_pointer_is_tested(upstream, files_at, tmp_path, monkeypatch, by_url):
    (tmp_path / "bin").mkdir()
    for program in ("git", "sh", "env"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(GitError, match="git-lfs is not installed"):
        files_at(f"file://{upstream.path}" if by_url else upstream.path, upstream["c1"])


@pytest.fixture
def lfs_server():
    """It has only the content "w0", and gives it only to me:hunter2."""
    wanted = "Basic " + base64.b64encode(b"me:hunter2").decode()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
            link = {"download": {"href": f"http://{self.headers['Host']}/w0"}}
            for each in asked:
                if each["oid"] == hashlib.sha256(b"w0").hexdigest():
                    each |= {"actions": link, "authenticated": True}
                else:
                    each["error"] = {"code": 404, "message": "lost"}
            allowed = self.headers.get_all("Authorization") == [wanted]
            self.send(200 if allowed else 401, json.dumps({"objects": asked}).encode())

        def do_GET(self):
            self.send(200, b"w0")

        def send(self, code, body):
            self.send_response(code)
            self.send_header("Content-Type", "application/vnd.git-lfs+json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"127.0.0.1:{server.server_port}", wanted
        server.shutdown()


@pytest.mark.parametrize("how", ["url", "header", "helper"])
def test_credentials_are_used_and_neither_stored_nor_shown(upstream, lfs_server, pool, home, how):
    host, header = lfs_server
    lost = upstream["c0"]
    upstream.write({".lfsconfig": f"[lfs]\nurl = http://{host}/lfs\n"})
    served = upstream.commit("served", {"w.bin": "w0"})
    upstream.commit("tip", {"w.bin": "w2"})
    shutil.rmtree(upstream.path / ".git/lfs")
    upstream.git("remote", "add", "origin", f"http://{host}/project")
    if how == "url":
        upstream.git("config", "lfs.url", f"http://me:hunter2@{host}/lfs")
    elif how == "header":
        upstream.git("config", f"http.http://{host}/.extraHeader", f"Authorization: {header}")
    else:
        helper = "!f() { echo username=me; echo password=hunter2; }; f"
        upstream.git("config", "credential.helper", helper)
    with pool(upstream.path).lease() as lease:
        lease.move(served)
        assert (lease.root / "w.bin").read_text() == "w0"
        with pytest.raises(GitError, match="lost") as raised:
            lease.move(lost)
    texts = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    for text in (*texts, str(raised.value).encode()):
        assert b"hunter2" not in text and header.encode() not in text


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_gains_nothing(new_repo, clone, files_at, state_of, tmp_path, kind):
    source = new_repo("source").line(4, lambda i: {"a/b/x": f"x{i // 2}"})
    source.git("config", "uploadpack.allowFilter", "true")
    repo = clone(source, f"--filter={kind}")
    # It reaches its remote only by a script that is named relative to its own tree.
    repo.write({".git/ssh": '#!/bin/sh\nfor last; do :; done\nexec sh -c "git ${last#git-}"\n'})
    repo.git("config", "core.sshCommand", ".git/ssh")
    repo.git("config", "ssh.variant", "ssh")
    repo.git("remote", "set-url", "origin", f"ssh://localhost{source.path}")
    c0, c1, c2, c3 = (source[f"c{i}"] for i in range(4))
    before, opened = state_of(repo.path), discover(str(repo.path))
    assert files_at(repo.path, c0) == [{"number": b"0", "a/b/x": b"x0"}]
    assert describe(opened, c2).files == ("a/b/x", "number")
    assert set(load_range(opened, [c0], c3, paths=["a"])) == {c2, c3}
    assert commits_touching(opened, [c0], c3, ["x"]) == {c2}
    assert state_of(repo.path) == before
    shutil.rmtree(source.path)
    shutil.rmtree(tmp_path / "state/checkouts")
    assert files_at(repo.path, c3, c0)[1]["number"] == b"0"
    with pytest.raises(GitError, match=r"partial clone that lacks files .* cannot be fetched"):
        files_at(repo.path, c1)


def test_a_commit_whose_blob_is_lost_is_untestable(repo, files_at):
    old = repo.commit("old", {"a": "1"})
    repo.commit("new", {"a": "2"})
    blob = repo.git("rev-parse", "old:a")
    (repo.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(GitError, match=blob):
        files_at(repo.path, repo["new"], old)


def test_a_url_may_change_its_kind_of_hash(new_repo, files_at):
    for kind in ("sha256", "sha1"):
        repo = new_repo("source", f"--object-format={kind}")
        assert files_at(f"file://{repo.path}", repo.commit("one", {"a": kind})) == [
            {"a": kind.encode()}
        ]
        shutil.rmtree(repo.path)


@pytest.mark.parametrize("locked", [False, True])
def test_annexed_files_have_their_content_or_the_commit_is_untestable(repo, pool, state_of, locked):
    """The folders of this key are those that `git annex examinekey` gives."""
    for name, key in (("lost", "WORM-s2--b"), ("kept", "WORM-s2--a")):
        place = f".git/annex/objects/MZ/0j/{key}/{key}"
        (repo.path / "a").unlink(missing_ok=True)
        if locked:
            (repo.path / "a").symlink_to(place)
        repo.commit(name, {} if locked else {"a": f"/annex/objects/{key}\n"})
    repo.git("config", "annex.uuid", "1")
    repo.write({place: "v1"} if locked else {place: "v1", "a": "v1"})
    lost, kept, before = repo["lost"], repo["kept"], state_of(repo.path)
    with pool(repo.path).lease() as lease:
        with pytest.raises(GitError, match="git-annex has no copy"):
            lease.move(lost)
        lease.move(kept)
        assert (lease.root / "a").read_text() == "v1"
    assert state_of(repo.path) == before
