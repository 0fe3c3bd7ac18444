"""`--patch`: what is read, where it applies, and when it casts doubt on a culprit."""

import codecs
import subprocess
from pathlib import Path

import pytest

from bireme_bisect.git.checkouts import CheckoutPool
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import load

FILLER = "".join(f"line {n}\n" for n in range(8))


def source(middle, top="top", end="end"):
    return f"{top}\n{FILLER}above\n{middle}\nbelow\n\n{FILLER.upper()}{end}\n"


def diff(repo, *words):
    return subprocess.check_output(["git", "diff", *words], cwd=repo.path)


@pytest.fixture
def broken(repo):
    """It breaks at c1, and c3 fixes it."""
    middles = ["fine", "broken", "broken", "fixed", "fixed"]
    repo.graph(
        {f"c{i}": [f"c{i - 1}"] if i else [] for i in range(5)},
        lambda name: {
            "src/a.py": source(middles[int(name[1])], top="older" if name < "c2" else "top"),
            "same": "x",
        },
    )
    return repo


def plain(repo, *names, cwd="."):
    for name, middle in zip(names[-2:], ("broken", "fixed"), strict=True):
        repo.write({Path(cwd, name): source(middle)})
    made = subprocess.run(["diff", "-u", *names], cwd=repo.path / cwd, capture_output=True).stdout
    repo.git("reset", "-q", "--hard")
    repo.git("clean", "-fdq")
    return made


FORMS = {
    "git diff": lambda r: diff(r, "c2", "c3"),
    "no prefix": lambda r: diff(r, "--no-prefix", "c2", "c3"),
    "no context": lambda r: diff(r, "-U0", "c2", "c3"),
    "relative": lambda r: diff(r, "--relative=src", "c2", "c3"),
    "mail": lambda r: r.git("format-patch", "--stdout", "-1", "c3").encode(),
    "two folders": lambda r: plain(r, "old/src/a.py", "new/src/a.py"),
    "orig": lambda r: plain(r, "src/a.py.orig", "src/a.py"),
    "copy": lambda r: plain(r, "a.py", "a fixed.py", cwd="src"),
    "absolute": lambda r: plain(r, str(r.path / "src/a.py"), str(r.path.parent / "b.py")),
    "crlf": lambda r: diff(r, "c2", "c3").replace(b"\n", b"\r\n"),
    "cr": lambda r: diff(r, "c2", "c3").replace(b"\n", b"\r"),
    "bom": lambda r: codecs.BOM_UTF8 + diff(r, "c2", "c3"),
    "powershell": lambda r: diff(r, "c2", "c3").decode().replace("\n", "\r\n").encode("utf-16"),
    "stripped": lambda r: diff(r, "c2", "c3").replace(b" \n", b"\n").rstrip(),
}


@pytest.mark.parametrize("form", [*FORMS, "commit"])
def test_a_patch_is_applied_where_it_applies(broken, files_at, tmp_path, form):
    patch = "c3" if form == "commit" else tmp_path / "fix.patch"
    if form != "commit":
        patch.write_bytes(FORMS[form](broken))
    commits = [broken[name] for name in ("c0", "c1", "c4")]
    visited = files_at(broken.path, *commits, patches=[patch], cwd=broken.path / "src")
    expected = [source("fine", "older"), source("fixed", "older"), source("fixed")]
    assert visited == [{"src/a.py": text.encode(), "same": b"x"} for text in expected]


def test_the_commit_its_times_and_the_users_repository_stay(broken, pool, state_of):
    before = state_of(broken.path)
    with pool(broken.path, patches=["c3"]).lease() as lease:
        seen = set()
        for name in ("c2", "c2", "c3", "c4", "c2"):
            checkout = lease.move(broken[name])
            assert checkout.commit == broken[name] == broken.git("-C", lease.root, "rev-parse", "@")
            seen.add(
                tuple(
                    (t, (lease.root / n).stat().st_mtime_ns)
                    for n, t in sorted(checkout.files.items())
                )
            )
    assert len(seen) == 1
    assert state_of(broken.path) == before


@pytest.mark.parametrize("as_file", [False, True])
def test_every_kind_of_change_is_made_and_undone(repo, pool, tmp_path, as_file):
    names = {"gone": "1\n", "moved": FILLER, "run": "x\n", "crlf": "a\r\nb\r\n", 'é "x"': "no end"}
    old = repo.commit("old", {**names, "binary": "\0a"})
    (repo.path / "run").chmod(0o755)
    (repo.path / "link").symlink_to("run")
    changes = {"gone": None, "moved": None, "to/here": FILLER + "more\n", "empty": ""}
    changes |= {"crlf": "a\r\nc\r\n", 'é "x"': "none", "binary": "\0b", "new.bin": "\0c"}
    new = repo.commit("new", changes)
    (tmp_path / "p").write_bytes(diff(repo, "--binary", "old", "new"))
    with pool(repo.path).lease() as lease:
        wanted, unpatched = lease.move(new).files, lease.move(old).files
    with pool(repo.path, patches=[tmp_path / "p" if as_file else "new"]).lease() as lease:
        assert lease.move(old).files == wanted == lease.move(new).files
        lease.move(old)
        assert subprocess.run(["diff", "-r", "-x", ".git", repo.path, lease.root]).returncode == 0
    with pool(repo.path).lease() as lease:
        assert lease.move(old).files == unpatched
        assert (lease.root / "gone").exists() and not (lease.root / "link").is_symlink()


def test_patches_apply_in_order_and_each_whole_or_not_at_all(repo, files_at):
    other = repo.commit("other", {"a": "1\n", "b": "other\n"})
    base = repo.commit("base", {"b": "1\n"})
    repo.commit("first", {"a": "2\n", "b": "2\n"})
    repo.commit("second", {"a": "3\n"})
    assert files_at(f"file://{repo.path}", base, other, patches=["first", "second"]) == [
        {"a": b"3\n", "b": b"2\n"},
        {"a": b"1\n", "b": b"other\n"},
    ]


def test_a_commit_follows_a_rename_and_a_change_of_context(repo, files_at):
    old = repo.commit("old", {"old.py": source("broken").replace("line 7", "seven")})
    repo.commit("moved", {"old.py": None, "new.py": source("broken")})
    repo.commit("fix", {"new.py": source("fixed")})
    expected = source("fixed").replace("line 7", "seven").encode()
    assert files_at(repo.path, old, patches=["fix"]) == [{"old.py": expected}]


def test_a_change_that_is_there_is_not_made_again_further_on(repo, files_at, tmp_path):
    block = "a\nb\nc\n{}d\ne\nf\n"
    commit = repo.commit("one", {"f": block.format("new\n") + block.format("")})
    (tmp_path / "p").write_text("--- f\n+++ f\n@@ -1,6 +1,7 @@\n a\n b\n c\n+new\n d\n e\n f\n")
    assert files_at(repo.path, commit, patches=[tmp_path / "p"])[0]["f"].count(b"new") == 1


def test_a_series_in_one_file(repo, files_at, tmp_path):
    commits = [repo.commit(f"c{i}", {"a": source(f"v{i}")}) for i in range(3)]
    (tmp_path / "p").write_text(repo.git("format-patch", "--stdout", "c0..c2") + "\n")
    visited = files_at(repo.path, commits[0], commits[2], patches=[tmp_path / "p"])
    assert visited == [{"a": source("v2").encode()}] * 2


def test_line_ends_attributes_pins_and_reverts_go_with_a_patch(repo, pool, tmp_path):
    repo.commit("one", {".gitattributes": "a eol=crlf\n", "a": "1\n", "b": "1\r\n", "c": "1\n"})
    tip = repo.commit("two", {"bug": ""})
    text = "".join(f"--- {n}\r\n+++ {n}\r\n@@ -1 +1 @@\r\n-1\r\n+2\r\n" for n in "abc")
    (tmp_path / "p").write_bytes(text.encode())
    with pool(repo.path, ["c"], [tmp_path / "p"]).lease() as lease:
        (tmp_path / "p").unlink()
        assert "bug" not in lease.move(tip, reverting=tip).files
        assert [(lease.root / n).read_bytes() for n in "abc"] == [b"2\r\n", b"2\r\n", b"1\n"]


def test_a_patch_writes_nothing_outside_the_checkout(repo, pool, tmp_path):
    (repo.path / "out").symlink_to(tmp_path)
    commit = repo.commit("one")
    for name in ("../escaped", "out/escaped", ".git/escaped"):
        (tmp_path / "p").write_text(f"--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+x\n")
        with pool(repo.path, patches=[tmp_path / "p"]).lease() as lease:
            assert list(lease.move(commit).files) == ["out"]
    assert not list(tmp_path.rglob("escaped"))


HEAD = "--- a/f\n+++ b/f\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("nothing", None, "neither a file nor a commit"),
        ("one..two", None, "neither a file nor a commit"),
        ("one", HEAD, "both a file and a revision"),
        ("two", None, "changes nothing"),
        ("p", "\n", "is empty"),
        ("p", "1c1\n< a\n---\n> b\n", "holds no unified diff"),
        ("p", HEAD + "@@ -1,2 +1,2 @@\n-a\n+b\n", "corrupt: the hunk at line 3 does not have"),
        ("p", HEAD + "@@ -1 +1 @@\n-a\n+b\n+c\n", "corrupt: the hunk at line 3 has more"),
        ("p", (HEAD + "@@ -1 +1 @@\n-a\n+b\n").replace("\n", " \n"), "spaces were added"),
        ("p", "@@ -1 +1 @@\n-a\n+b\n", "belongs to no file"),
        ("p", "diff --git a/f b/f\nindex 1..2\nBinary files a/f and b/f differ\n", "--binary"),
        ("p", "diff --git a/f b/f\nindex 1..2\n" + HEAD, "has no hunk"),
    ],
)
def test_what_is_no_patch_is_refused(repo, pool, name, text, message):
    repo.commit("one", {"f": "a\n"})
    repo.commit("two")
    repo.write({name: text} if text else {})
    with pytest.raises(InputError, match=message):
        pool(repo.path, patches=[name])


def test_a_job_files_patches_are_beside_it(tmp_path):
    (tmp_path / "fix.patch").touch()
    job = "roles: {t: {command: x}}\nbisect: {patch: [fix.patch, origin/fix, 0123456]}\n"
    (tmp_path / "job.yaml").write_text(job)
    beside = str(Path(tmp_path, "fix.patch").resolve())
    assert load(tmp_path / "job.yaml").bisect.patch == (beside, "origin/fix", "0123456")


BROKEN, FIXED = source("broken"), source("fixed")
# The parent's file, the culprit's, the result of patching BROKEN, and the state of the check.
SIDES = {
    "applied on both sides": (BROKEN, source("broken", end="bug"), FIXED, "ok"),
    "on neither": (source("fine"), source("fine", end="bug"), FIXED, "unchecked"),
    "the fix": (BROKEN, source("fixed", end="bug"), FIXED, "ok"),
    "the fix, with a bug beside it": (BROKEN, FIXED.replace("below", "bug"), FIXED, "ok"),
    "the breakage, undone": (FIXED.replace("above", "was"), BROKEN, FIXED, "ok"),
    "the breakage, repaired": (source("fine", end="was"), BROKEN, FIXED, "unchecked"),
    "the breakage, all rewritten": (source("fine"), BROKEN, FIXED, "failed"),
    "a fix that does more": (source("fine", top="was"), BROKEN, source("fixed", end="2"), "failed"),
    "it stops as its context goes": (BROKEN, BROKEN.replace("below", "other"), FIXED, "failed"),
    "it stops as its line is respelt": (BROKEN, source("broken  # noqa"), FIXED, "failed"),
    "a deletion stops so": (BROKEN, source("broken  # noqa"), source(""), "failed"),
    "it starts as its context comes": (source("broken\nx", end="was"), BROKEN, FIXED, "failed"),
}


def judged(repo, pool, home, tmp_path, parent, culprit, patched, **options):
    repo.commit("parent", parent)
    repo.commit("culprit", culprit)
    repo.commit("before", {"a": BROKEN})
    repo.commit("after", {"a": patched})
    (tmp_path / "fix.patch").write_bytes(diff(repo, "before", "after"))
    first = pool(repo.path, patches=[tmp_path / "fix.patch"])
    resumed = CheckoutPool(first.repository, first.overlay, home)
    return resumed.patch_check({repo["culprit"]: [repo["parent"]]}, **options)


@pytest.mark.parametrize("case", SIDES)
def test_a_culprit_is_doubted_only_if_the_patch_could_be_the_cause(
    repo, pool, home, tmp_path, case
):
    parent, culprit, patched, state = SIDES[case]
    check = judged(repo, pool, home, tmp_path, {"a": parent}, {"a": culprit}, patched)
    assert (check.name, check.state) == ("patches", state), check.detail
    if state == "failed":
        assert "fix.patch" in check.detail and repo["culprit"][:7] in check.detail


@pytest.mark.parametrize(("line", "state"), [("fine", "unchecked"), ("broken too", "failed")])
def test_a_fix_unlike_the_patch_must_undo_the_breakage(repo, pool, home, tmp_path, line, state):
    repo.commit("first", {"a": source("fine")})
    repo.commit("breakage", {"a": source("broken", top="was")})
    sides = {"a": BROKEN}, {"a": source(line, end="bug")}
    assert judged(repo, pool, home, tmp_path, *sides, FIXED).state == state


def test_a_patch_may_change_attributes(repo, pool):
    repo.line(2, lambda i: {"a": f"{i}\n", "b": "x\n"})
    repo.commit("fix", {".gitattributes": "a eol=crlf\n"})
    with pool(repo.path, patches=["fix"]).lease() as lease:
        lease.move(repo["c0"])
        before = (lease.root / "b").stat().st_mtime_ns
        lease.move(repo["c1"])
        assert (lease.root / "a").read_bytes() == b"1\r\n"
        assert (lease.root / "b").stat().st_mtime_ns == before


def test_a_change_that_no_run_read_does_not_excuse_the_patch(repo, pool, home, tmp_path):
    sides = {"a": source("fine")}, {"a": BROKEN, "NEWS": "more"}
    assert judged(repo, pool, home, tmp_path, *sides, FIXED, read={"a"}).state == "failed"


def test_a_patch_that_stops_applying_is_doubted_whatever_was_read(repo, pool, home, tmp_path):
    sides = {"a": BROKEN}, {"a": source("broken too")}
    assert judged(repo, pool, home, tmp_path, *sides, FIXED, read=()).state == "failed"


def test_a_patch_that_was_never_applied_is_reported(broken, pool, home):
    assert pool(broken.path).patch_check({}) is None
    checkouts = pool(broken.path, patches=["c3"])
    with checkouts.lease() as lease:
        lease.move(broken["c0"])
        assert "c3 changed none of the commits" in checkouts.patch_check({}).detail
        lease.move(broken["c1"])
    resumed = CheckoutPool(checkouts.repository, checkouts.overlay, home)
    assert resumed.patch_check({broken["c4"]: [broken["c3"]]}).state == "ok"


@pytest.mark.slow
def test_a_bisect_gets_past_a_breakage(repo, bisect):
    def files(name):
        number = int(name[1:])
        start = "exit 125" if 2 <= number < 7 else "true"
        return {
            "start.sh": f"{start}\n",
            "state": "bad" if number >= 4 else "good",
            f"n{number % 7 or 6}": "",
        }

    repo.graph({f"c{i}": [f"c{i - 1}"] if i else [] for i in range(9)}, files)
    flags = ("--good", "c0", "--bad", "c1", "--bad", "c8", "--deterministic", "--patch", "c7")
    result = bisect(*flags, "-j", 2, "--verify-revert", "--", ". ./start.sh; grep -q good state")
    assert [culprit["commit"] for culprit in result["culprits"]] == [repo["c4"]]
    assert f"--patch {repo['c7'][:12]}" in result["command"]
    assert "--bad takes one value: c8 is used, not c1." in result["warnings"]
