"""Any pieces of a commit make a commit, and a patch that gives the same tree."""

import os
import random

import pytest

from bireme_bisect.bisection.narrowed import Hunk, as_diff
from bireme_bisect.git.making import CommitMaker
from bireme_bisect.git.pieces import Difference
from bireme_bisect.git.repository import discover
from bireme_bisect.narrowing.requirements import by_package, git_pins
from bireme_bisect.search.subsets import Changes, members, subset

LINES = [f"line {number}\n" for number in range(60)]


def edited(*numbers):
    return "".join(f"new {n}\nmore\n" if n in numbers else line for n, line in enumerate(LINES))


def cut(repo, home):
    maker = CommitMaker(discover(str(repo.path)), repo["old"], home)
    return maker, Difference(maker.git, repo["old"], repo["new"], by_package)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_every_kind_of_change_is_a_piece_that_git_applies(new_repo, tmp_path, object_format):
    repo = new_repo("project", f"--object-format={object_format}")
    raw = {"crlf": edited().replace("\n", "\r\n").encode(), "latin": b"caf\xe9\n", "bin": b"\0\1"}
    for name, content in raw.items():
        (repo.path / name).write_bytes(content)
    (repo.path / "link").symlink_to("bin")
    old = {"a/text": edited(), "moved": edited(30).replace("line", "row"), "gone": "bye\n"}
    old |= {"no end": edited()[:-1], "was file": "1\n", "was/folder": "2\n", "run": "x\n"}
    repo.commit("old", {**old, "a.b": "sorts between\n", "é [*]": "1\n"})
    for name, content in raw.items():
        (repo.path / name).write_bytes(
            content.replace(b"line 5", b"x") + b"\xff" * (name != "crlf")
        )
    (repo.path / "link").unlink()
    (repo.path / "run").chmod(0o755)
    repo.git("rm", "-qr", "moved", "gone", "was file", "was")
    new = {"a/text": edited(0, 20, 59), "b/moved": edited(3, 30, 50).replace("line", "row")}
    new |= {"no end": edited(2), "was file/x": "3\n", "was": "4\n", "link": "plain\n", "empty": ""}
    repo.commit("new", {**new, "é [*]": "2\n"})
    before = repo.snapshot()
    maker, difference = cut(repo, tmp_path / "home")
    pieces, dice = difference.pieces, random.Random(0)
    assert [p.file.path for p in pieces].count("a/text") == 3
    assert [p.file.path for p in pieces].count("b/moved") == 3
    changes = Changes(pieces, difference.needs())
    whole = maker.commit(difference.changes(pieces, maker.blob))
    assert maker.git.run("rev-parse", f"{whole}^{{tree}}") == repo.git("rev-parse", "new^{tree}")
    assert repo.snapshot() == before

    for _ in range(6):
        some = changes.with_needed(subset(n for n in range(len(pieces)) if dice.random() < 0.5))
        chosen = [pieces[number] for number in members(some)]
        made = maker.commit(difference.changes(chosen, maker.blob))
        files = dict.fromkeys(piece.file for piece in chosen)
        hunks = [Hunk(f.path, patch) for f in files for _, patch in difference.patches(made, f)]
        for text in (as_diff(hunks), "".join(hunk.patch for hunk in hunks)):
            repo.git("read-tree", "old")
            repo.git("apply", "--cached", "--whitespace=nowarn", stdin=os.fsencode(text))
            assert repo.git("write-tree") == maker.git.run("rev-parse", f"{made}^{{tree}}")


def test_each_package_of_a_requirements_file_is_a_piece(repo, tmp_path):
    repo.commit("old", {"requirements.txt": "a==1\nB_b==1 \\\n  --hash=x\nc==1\nd==1"})
    repo.commit("new", {"requirements.txt": "a==2\nb-b==2 \\\n  --hash=y\nd==1\ne==1\n"})
    maker, difference = cut(repo, tmp_path / "home")
    made = [maker.commit(difference.changes([p], maker.blob)) for p in difference.pieces]
    assert [maker.git.run("show", f"{commit}:requirements.txt") for commit in made] == [
        "a==2\nB_b==1 \\\n  --hash=x\nc==1\nd==1",
        "a==1\nb-b==2 \\\n  --hash=y\nc==1\nd==1",
        "a==1\nB_b==1 \\\n  --hash=x\nd==1",
        "a==1\nB_b==1 \\\n  --hash=x\nc==1\nd==1",
        "a==1\nB_b==1 \\\n  --hash=x\nc==1\nd==1\ne==1",
    ]


@pytest.mark.parametrize(
    ("line", "pins"),
    [
        ("lib @ git+https://example.com/a/lib.git@v1.2", ["https://example.com/a/lib.git v1.2"]),
        ("-e git+ssh://git@example.com/lib@1a2b#egg=lib", ["ssh://git@example.com/lib 1a2b"]),
        ('  "lib @ git+file:///srv/lib@fix/it",', ["file:///srv/lib fix/it"]),
        ("git+ssh://git@example.com/lib", []),
        ("# git+https://example.com/lib@old", []),
    ],
)
def test_git_pins_are_read_as_pip_spells_them(line, pins):
    assert [f"{pin.url} {pin.revision}" for pin in git_pins(line.encode())] == pins
