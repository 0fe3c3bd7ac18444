"""Reading the sources of `--known`."""

import json
import os
import re
from dataclasses import replace

import pytest

from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.known import read, rows
from bireme_bisect.bisection.known.read import read_known
from bireme_bisect.bisection.known_results import Known, KnownResult
from bireme_bisect.bisection.result import BisectResult, Run
from bireme_bisect.git.repository import discover
from bireme_jobs.errors import InputError
from bireme_jobs.plain import from_plain, to_plain
from bireme_launcher.store.entry import Entry
from support.git import git

ABSENT = "1234567890" * 4


def line_of_commits(folder, count, *options):
    git(folder, "init", "-q", "-b", "main", *options)
    stream = "".join(
        f"commit refs/heads/main\ncommitter T <t@example.com> {n + 1} +0000\ndata 0\n"
        for n in range(count)
    )
    git(folder, "fast-import", "--quiet", stdin=stream.encode())
    return git(folder, "rev-list", "--reverse", "main").split()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """So many commits that two share their first four digits."""
    folder = tmp_path_factory.mktemp("project")
    commits = line_of_commits(folder, 1000)
    git(folder, "tag", "-a", "-m", "First", "v1.0", commits[0])
    return discover(str(folder)), commits


@pytest.fixture
def c(project):
    return project[1]


@pytest.fixture
def known(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BIREME_HOME", str(tmp_path / "home"))
    return lambda *sources, fix=False, metric=None: read_known(
        sources, project[0], fix=fix, metric=metric
    )


@pytest.fixture
def given(known, c, tmp_path):
    """Reads a file with this text, in which <3> is a commit's hash and <3:7> a short one."""

    def read_text(text, encoding="utf-8", **options):
        text = re.sub(r"<(\d+):?(\d*)>", lambda m: c[int(m[1])][: int(m[2] or 40)], text)
        (tmp_path / "f").write_bytes(text.encode(encoding))
        return known("f", **options)

    return read_text


def results(known, c):
    return [(c.index(row.commit), row.result) for row in known.results]


CLEAN = "commit,result\n<0>,pass\n<1>,skip\n<2>,fail\n<2>,fail\n"
SAVED = [
    CLEAN,
    *(CLEAN.replace(",", separator) for separator in (";", "\t", " | ", "   ", " , ")),
    *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,\n", ",,\n")),
    "\ufeff" + CLEAN,
    "```csv\n" + CLEAN.replace("fail", "\x1b[31mfail\x1b[0m") + "```",
    "build," + CLEAN.strip().replace("\n", "\n#12,"),
    "sep=:\n" + CLEAN.replace(",", ":"),
    "Nightly commit status\n\n# exported today\n" + CLEAN + "# the end",
    "# " + CLEAN.replace(",", " "),
    CLEAN.replace("<1>", "commit,result\n<1>"),
    "SHA;Status\nv1.0;Passed\n<1:7>;SKIPPED\n<2:12>;failure\n'<2:8>;Timed out",
    'n,Commit Hash,note,Result\n1,"<0>","a, ""b""\nc",ok\n2,<1>,,skip\n3,<2>,,bad\n4,<2>,,bad',
    "commit result subject\n<0> good Add it\n<1> skip It's odd\n<2> bad\n<2> bad x",
    "| commit | result |\n|---|:-:|\n| `<0>` | pass |\n|<1>|skip|\n|<2>|fail|\n|<2>|fail|",
    '// nightly\n{"commit": "<0>", "result": "pass"}\n\n'
    + '{"Result": "skip", "sha": "<1:9>", "n": [1]}\n'
    + '{"commit": "<2>", "result": "fail", "value": null}\n' * 2,
    json.dumps(
        [dict(zip(["hash", "status"], row.split(","), strict=True)) for row in CLEAN.split()[1:]],
        indent=2,
    ),
]


@pytest.mark.parametrize("text", SAVED, ids=range(len(SAVED)))
def test_a_file_reads_the_same_however_it_was_saved(given, c, text):
    known = given(text)
    assert results(known, c) == [(0, "pass"), (1, "skip"), (2, "fail"), (2, "fail")]
    assert (known.absent, known.notes) == (0, ())


def test_utf_16_and_upper_case(given, c):
    text = f"COMMIT\tRESULT\r\n{c[1].upper()}\tFAIL\r\n{c[2][:8].upper()}\tPASS\r\n"
    assert results(given(text, "utf-16"), c) == [(1, "fail"), (2, "pass")]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("0.5 1e-3 -2 1.234 NaN -inf", "0.5 0.001 -2.0 1.234 nan -inf"),
        ("0,5 1,234 1.234,5 1.234 −1,5E-3", "0.5 1.234 1234.5 1234.0 -0.0015"),
        ("1,234 1,234.5 1,234,567", "1234.0 1234.5 1234567.0"),
        ("12\u202f000,125", "12000.125"),
        ("1.234 2.345", "1.234 2.345"),
    ],
)
def test_the_column_settles_what_a_comma_means(given, cells, values):
    known = given("commit;Value\n" + "".join(f"<1>;{cell}\n" for cell in cells.split(" ")))
    assert [str(row.value) for row in known.results] == values.split()


def test_the_metrics_own_column_comes_first_and_all_can_be_stored(given, c):
    known = given("commit,value,Val Loss,result\n<1>,7,inf,\n<2>,7,NA,skip", metric="val_loss")
    assert known == Known((KnownResult(c[1], None, float("inf")), KnownResult(c[2], "skip")))
    assert from_plain(Known, json.loads(json.dumps(to_plain(known)))) == known


def test_commits_that_the_repository_lacks_are_counted(given, c):
    near = c[1][:-1] + ("0" if c[1][-1] != "0" else "1")
    known = given(f"commit,result\n{ABSENT},ok\n{ABSENT[:9]},ok\n{near},ok\nv9,ok\n<1>,ok")
    assert (results(known, c), known.absent) == ([(1, "pass")], 4)
    assert known.notes == ('f:5: the repository has no commit named "v9".',)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "f: it is empty"),
        ("commit,result\n", "f: it has no rows"),
        ("[]", "f: it has no rows"),
        ("<1>,pass\n", 'f:1: there is no column "commit"'),
        ("commit;note\n<1>;x", 'f:1: there is no column "result" or "value", only "commit" and'),
        ("commit,result,Result\n<1>,ok,bad", 'f:1: two columns are named "result"'),
        ("commit,result\n\n<1>,maybe", 'f:3: "maybe" is not a result'),
        ("commit,result,value\n<1>,,", "f:2: this row has neither a result nor a value"),
        ("commit,result\n,pass", "f:2: this row has no commit"),
        ("commit,result\n1.23E+45,pass", 'f:2: "1.23E+45" is a hash that a spreadsheet'),
        ("commit,value\n<1>,3 ms", 'f:2: the value "3 ms" is not a number'),
        ("commit;value\n<1>;1,234", 'f:2: the value "1,234" may mean 1234 or 1.234'),
        ("commit,value\n<1>,0,5", "f:2: this row has 3 cells, and the header has 2"),
        ('commit,result,note\n<1>,ok,"a\n<2>,ok,b\n', "f:2: a quote in this row is not closed"),
        *(
            (f"commit\tresult\n{name}\tpass", f'f:2: "{name}" is not a hash, a tag or a branch')
            for name in ("--all", ":/text", "main~9", "main@{1}", "a..b", "main x")
        ),
        ('{"commit": "<1>", "result": "ok"}\n{"commit": ', "f:2: this is not valid JSON"),
        ('[{"commit": "<1>", "result": "ok"},\n3]', "f:2 (item 2): this is not a JSON object"),
        ('[{"commit": "<1>", "result": "ok"}', "f:1: the JSON array is not closed"),
        ('{"commit": "<1>", "result": true}', 'f:1: "true" is not a result'),
        ('[{"headSha": "<1>", "status": "completed"}]', 'no "conclusion". Use `gh run list'),
        ('[{"conclusion": "success", "number": 1}]', 'no "headSha". Use `gh run list'),
        ("completed\tsuccess\tFix it\tCI\tmain\tpush", "names no commits. Use `gh run list"),
        ("git bisect start\ngit bisect slow <1>", 'f:2: "slow" is not a term'),
        ("git bisect start\ngit bisect good", "f:2: this line names no commit"),
        ("git bisect start\nmake test", 'f:2: "make test" is no line of `git bisect log`'),
        ("PK\x03\x04", "f: this is a workbook"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_the_cause(given, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        given(text)


def test_an_ambiguous_hash(given, c):
    starts = [commit[:4] for commit in c]
    shared = next(start for start in starts if starts.count(start) > 1)
    with pytest.raises(InputError, match=f'f:3: "{shared}" begins the hashes of several'):
        given(f"commit,result\n<1>,pass\n{shared},pass")


def test_the_limits(given, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 4)
    assert len(given(CLEAN).results) == 4
    for text in (
        CLEAN + "<1>,ok",
        '{"commit": "<1>", "value": 1}' * 5,
        "git bisect skip" + " a" * 5,
    ):
        with pytest.raises(InputError, match="f: --known takes at most 4 rows"):
            given(text)
    monkeypatch.setattr(read, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="may hold at most 1 MiB"):
        given(" " * 2**21)


def test_the_runs_of_gh(given, c):
    conclusions = ["success", "failure", "timed_out", "cancelled", "skipped", "", "cancelled"]
    runs = [
        {"conclusion": word, "headSha": c[n], "status": "completed", "workflowName": "CI"}
        for n, word in enumerate(conclusions)
    ]
    known = given(json.dumps(runs))
    assert results(known, c) == [(0, "pass"), (1, "fail"), (2, "fail")]
    assert known.notes == (
        "f: left out 4 rows with no verdict (2 cancelled, 1 skipped and 1 unfinished).",
    )
    (note,) = given(json.dumps([runs[0], {**runs[1], "workflowName": "Lint"}])).notes
    assert '"CI" and "Lint"' in note and "--workflow" in note


@pytest.mark.parametrize(
    ("options", "old", "new", "fix", "sides"),
    [
        ([], "good", "bad", False, ("pass", "fail")),
        ([], "good", "bad", True, ("fail", "pass")),
        (["--term-old", "fast", "--term-new=slow"], "fast", "slow", False, ("pass", "fail")),
        (["--term-good=broken", "--term-bad=fixed"], "broken", "fixed", False, ("fail", "pass")),
        (None, "old", "new", False, ("pass", "fail")),
    ],
)
def test_the_log_of_a_real_git_bisect(known, project, c, tmp_path, options, old, new, fix, sides):
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "-q", "--shared", project[0].name, clone)
    git(clone, "checkout", "-q", c[20])
    if options is None:
        for words in (["start"], [new], [old, "v1.0", c[1]]):
            git(clone, "bisect", *words)
    else:
        git(clone, "bisect", "start", *options, "HEAD", "v1.0", c[1][:8], "--")
    for words in (["skip", f"{c[3]}..{c[5]}"], ["skip", c[4]], [old, c[9]], [new, c[10]]):
        git(clone, "bisect", *words)
    (tmp_path / "log").write_text(git(clone, "bisect", "log"))
    before, after = sides
    assert sorted(results(known("log", fix=fix), c)) == [
        *((0, before), (1, before), (4, "skip"), (5, "skip")),
        *((9, before), (10, after), (20, after)),
    ]


def test_a_log_without_its_comments_does_not_guess_what_head_was(given, c):
    known = given("git bisect start '--first-parent' 'HEAD' 'v1.0' '--' 'src'\ngit bisect bad <5>")
    assert results(known, c) == [(0, "pass"), (5, "fail")]
    assert known.notes == ('f:1: left out "HEAD", which may have moved since.',)


def test_pipes_the_home_folder_and_a_source_given_twice(given, known, c, tmp_path, monkeypatch):
    once = given(CLEAN)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert known("f", "./f", "~/f") == once
    reader, writer = os.pipe()
    os.write(writer, (tmp_path / "f").read_bytes())
    os.close(writer)
    assert known("f", f"/dev/fd/{reader}", f"/dev/fd/{reader}").results == once.results * 2
    os.close(reader)


def stored(history=(), **fields):
    entry = Entry.create("bisect", "earlier")
    result = BisectResult(entry.id, entry.name, "finished", "", history=tuple(history), **fields)
    BisectJournal(entry).write_result(result)
    entry.unlock()
    return entry.id


def test_an_earlier_bisect(known, c):
    verdicts = ["pass", "fail", "untestable", "other"]
    runs = [Run(f"x.{n}", c[n], verdict, "") for n, verdict in enumerate(verdicts)]
    earlier = stored([*runs, replace(runs[0], reverted=True), replace(runs[0], cut_short=True)])
    found = known(earlier, earlier[:5], "last")
    assert results(found, c) == [(0, "pass"), (1, "fail"), (2, "skip")]
    assert found.notes == (f"Bisect {earlier}: left out 1 run that --cut-short ended.",)

    earlier = stored([Run("x.1", c[1], "value", "", 0.5)], metric="loss")
    assert known(earlier, metric="loss") == Known((KnownResult(c[1], None, 0.5),))
    other = known(earlier, metric="time")
    assert not other.results and "left out 1 value of loss" in other.notes[0]


def test_sources_that_hold_no_results(known):
    sweep = Entry.create("sweep", "grid")
    sweep.unlock()
    for source, message in {
        ".": "this is a folder",
        "": "there is no file",
        "last.csv": 'there is no file "last.csv"',
        "0123456789": 'no file "0123456789", and nothing with the ID',
        sweep.id: f"{sweep.id} is a sweep, not a bisect",
        stored(key="env.N"): "was over the values of env.N",
    }.items():
        with pytest.raises(InputError, match=message):
            known(source)


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_a_partial_clone_fetches_nothing(known, tmp_path, hashes):
    (origin := tmp_path / "origin").mkdir()
    first, _ = line_of_commits(origin, 2, f"--object-format={hashes}")
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(origin, "config", "uploadpack.allowAnySHA1InWant", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", f"file://{origin}", "clone")
    git(origin, "commit", "-q", "--allow-empty", "-m", "Later")
    later, near = git(origin, "rev-parse", "main"), first[:-1] + "01"[first[-1] == "0"]
    (tmp_path / "f").write_text(f"commit,result\n{first},pass\n{later},fail\n{near},fail")
    found = read_known(["f"], discover(str(tmp_path / "clone")), fix=False, metric=None)
    assert found == Known((KnownResult(first, "pass"),), absent=2)
