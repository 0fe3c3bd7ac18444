"""`bireme report --git-log`, replayed by git."""

import os
import random
import re
import subprocess
from dataclasses import replace

import pytest

from bireme.reporting import git_log
from bireme_bisect.bisection.journal import BisectJournal, Request
from bireme_bisect.bisection.known.read import read_known
from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.result import BisectResult, Culprit, Point, Run
from bireme_bisect.git.history import Commits, find_ends
from bireme_bisect.git.repository import discover
from bireme_jobs.errors import InputError
from bireme_jobs.failures.signature import make_failure
from bireme_launcher.store.entry import Entry
from support import made_up
from support.git import git

pytestmark = pytest.mark.usefixtures("home")

LINE = [[n - 1] if n else [] for n in range(10)]
FAILURE = make_failure("exception", "ValueError")


def replay(folder, log):
    """What git says, with the status that it exits with."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | {"LC_ALL": "C"}
    (folder / ".git/replayed").write_text(log, encoding="utf-8")
    command = ["git", "bisect", "replay", ".git/replayed"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, errors="replace")
    return done.stdout + done.stderr, done.returncode


class History:
    """Commits by number. The even ones change `even ones`, and the others `odd`."""

    def __init__(self, folder, parents):
        self.folder = folder
        git(folder, "init", "-q", "-b", "main")
        stream = []
        for n, above in enumerate(parents):
            stream += [f"commit refs/tags/c{n}", f"mark :{n + 1}"]
            stream += [f"committer T <t@example.com> {n + 1} +0000", "data 0"]
            stream += [f"{'merge' if i else 'from'} :{p + 1}" for i, p in enumerate(above)]
            path = "odd" if n % 2 else "even ones"
            stream += [f"M 644 inline {path}", "data <<.", str(n), "."]
        stream += ["reset refs/heads/main", f"from :{len(parents)}", ""]
        git(folder, "fast-import", "--quiet", stdin="\n".join(stream).encode())
        git(folder, "reset", "-q", "--hard")
        self.c = git(folder, "rev-parse", *(f"c{n}" for n in range(len(parents)))).split()
        self.repository = discover(str(folder))

    def log(self, runs, old=(0,), options=None, chances=None, **fields):
        """Of a stored bisect whose runs are pairs of a number and a verdict."""
        c, entry = self.c, Entry.create("bisect", "made")
        ends = find_ends(self.repository, [c[n] for n in old], c[-1], ("--good", "--bad"))
        options = Options(**{"good": ends.old, **(options or {})})
        journal, commits = BisectJournal(entry), Commits(self.repository, ends)
        journal.write_request(Request(made_up.JOB, options, False, "", "", commits))
        result = BisectResult(
            *(entry.id, entry.name, "finished", ""),
            old_ends=ends.old,
            new_end=ends.new,
            mode=options.mode,
            history=tuple(Run("", c[n], verdict, "") for n, verdict in runs),
            points=tuple(Point(c[n], n, chance) for n, chance in (chances or {}).items()),
        )
        journal.write_result(replace(result, **fields))
        entry.unlock()
        return git_log(entry.id)

    def found(self, culprit, runs=(), **more):
        return self.log(runs, outcome="found", culprits=(Culprit(0.96, self.c[culprit]),), **more)

    def marks(self, log):
        marked = re.findall(r"(?m)^git bisect (\w+) (\w+)$", log)
        return " ".join(f"{term}:{self.c.index(commit)}" for term, commit in marked)

    def answers(self, log, culprit, term="bad"):
        said, status = replay(self.folder, log)
        return status == 0 and f"{self.c[culprit]} is the first {term} commit" in said


@pytest.fixture
def line(tmp_path):
    return History(tmp_path, LINE)


def test_a_real_bisect_with_markup_in_a_subject(real, tmp_path):
    log = real.bireme("report", real.ids["bisect"], "--git-log").stdout
    project = real.bireme("status", real.ids["bisect"], "--json").json["repo"]
    git(tmp_path, "clone", "-q", project, ".")
    said, status = replay(tmp_path, log)
    assert status == 0 and f"{real.culprit} is the first bad commit" in said
    assert "<script>" in log and "\x1b" not in log
    assert all(re.fullmatch(r"#.*|git bisect \w+( \w{40})?", row) for row in log.splitlines())
    refused = real.bireme("report", real.ids["bisect"], "--git-log", "--json", code=2)
    assert "--git-log and --json do not go together" in refused.output


def test_a_flaky_bisect_gives_sides_and_not_results(line):
    runs = [(9, "pass"), (7, "pass"), (2, "fail"), (3, "untestable"), (5, "fail"), (8, "other")]
    log = line.found(5, runs)
    assert line.marks(log) == "good:0 good:2 good:4 skip:3 bad:9 bad:7 bad:5"
    assert line.answers(log, 5)


@pytest.mark.parametrize("fix", [False, True])
def test_known_reads_it_back(line, fix):
    log = line.found(5, [(3, "untestable"), (7, "value")], fix=fix)
    assert line.answers(log, 5, "fixed" if fix else "bad")
    (path := line.folder / "log").write_text(log)
    known = read_known([str(path)], line.repository, fix=fix, metric=None)
    old, new = ("fail", "pass") if fix else ("pass", "fail")
    read = [(line.c.index(row.commit), row.result) for row in known.results]
    assert read == [(0, old), (4, old), (3, "skip"), (9, new), (7, new), (5, new)]


@pytest.mark.parametrize("seed", range(4))
def test_git_names_the_culprit_among_merges_and_several_good_ends(tmp_path, seed):
    rng = random.Random(seed)
    parents = [
        rng.sample(range(max(n - 6, 0), n), min(n, rng.choice([1, 1, 2]))) for n in range(24)
    ]
    history, first_parent = History(tmp_path, parents), seed % 2 == 1
    old = rng.sample(range(12), 2)
    span = ["--first-parent"] * first_parent + ["main", *(f"^c{n}" for n in old)]
    inside = [history.c.index(commit) for commit in git(tmp_path, "rev-list", *span).split()]
    options = {"first_parent": first_parent, "path": ("odd",)}
    for culprit in inside[:: 1 + len(inside) // 5]:
        runs = [(n, rng.choice(["pass", "fail", "untestable"])) for n in rng.sample(inside, 3)]
        assert history.answers(history.found(culprit, runs, old=old, options=options), culprit)


def test_the_good_end_is_the_one_that_the_bisect_ended_with(line):
    log = line.found(2, [(4, "fail")], old=(4,), old_ends=(line.c[0],))
    assert line.marks(log) == "good:0 good:1 bad:9 bad:4 bad:2"


def test_an_ambiguous_bisect_leaves_git_with_the_same_candidates(line):
    runs = [(2, "pass"), (4, "untestable"), (6, "fail")]
    candidates = (line.c[4], line.c[6])
    options = {"path": ("even ones",)}
    log = line.log(runs, options=options, outcome="ambiguous", candidates=candidates)
    assert "no single answer" in log
    said, _ = replay(line.folder, log)
    assert set(re.findall(r"(?m)^\w{40}$", said)) == set(candidates)
    log = line.log(runs, options={"path": ("it's",)}, outcome="ambiguous", candidates=candidates)
    assert "\ngit bisect start\n" in log


def test_an_unfinished_bisect_marks_only_what_is_nearly_certain(line):
    runs = [(2, "fail"), (4, "pass"), (5, "untestable"), (6, "pass"), (7, "pass")]
    stopped = {"state": "stopped", "reason": "stopped"}
    chances = {1: 0.005, 4: 0.05, 6: 0.9, 7: 0.045}
    log = line.log(runs, chances=chances, **stopped)
    assert line.marks(log) == "good:0 good:2 skip:5 bad:9 bad:7"
    assert "has not finished" in log and "Bisecting" in replay(line.folder, log)[0]
    assert line.marks(line.log(runs, options={"good": ()}, **stopped)) == "skip:5 bad:9"

    runs = [(2, "pass"), (7, "fail")]
    log = line.log(runs, options={"deterministic": True}, **stopped)
    assert line.marks(log) == "good:0 good:2 bad:9 bad:7"
    log = line.log(runs, options={"trust_failures": True}, **stopped)
    assert line.marks(log) == "good:0 bad:9 bad:7"


@pytest.mark.parametrize("fields", [{"outcome": "not_reproduced"}, {"reason": "check_failed"}])
def test_no_side_is_marked_where_the_runs_are_in_doubt(line, fields):
    runs = [(0, "pass"), (9, "fail"), (4, "untestable")]
    log = line.log(runs, options={"deterministic": True}, message="Why.\ngit bisect bad", **fields)
    assert line.marks(log) == "skip:4"
    assert replay(line.folder, log)[1] == 0


def test_of_several_changes_it_gives_the_first(line):
    changes = (Culprit(1, line.c[3], before=FAILURE), Culprit(1, line.c[7], after=FAILURE))
    runs = [(1, "fail"), (5, "pass"), (8, "fail")]
    log = line.log(runs, options={"all": True}, outcome="found", culprits=changes)
    assert line.marks(log) == "broken:0 broken:1 broken:2 fixed:5 fixed:3"
    assert "It found 2 changes" in log and line.answers(log, 3, "fixed")


def test_what_has_no_log(line):
    line.found(5)
    (line.folder / ".git").rename(line.folder / "moved")
    for identity, message in {
        Entry.find("last").id: "--git-log needs the commits of",
        made_up.run(1): "is a run, not a bisect",
        made_up.sweep({"env.N": ("1",)}, bool): "is a sweep, not a bisect",
        made_up.bisect(4, 2): "is --over a key's values",
    }.items():
        with pytest.raises(InputError, match=message):
            git_log(identity)
