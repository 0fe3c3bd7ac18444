"""`--narrow` within one commit, through the command."""

import pytest

ENDS = ("--good", "c0", "--bad", "c3")
SURE = (*ENDS, "--deterministic")
BOOM = "{ echo 'ValueError: boom' >&2; exit 1; }"


def squash(repo, files=4, each=5):
    """c2 has a hunk that adds `h<N>` for each N. Its lines end with a tab, which must survive."""

    def text(file, changed):
        hunks = range(file * each, (file + 1) * each)
        return "".join(f"{'h' if changed else 'o'}{n}\t\n" + f"same {n}\n" * 8 for n in hunks)

    return repo.line(4, lambda c: {f"f{n:02}": text(n, c >= 2) for n in range(files)})


def has(*hunks):
    return " && ".join(f"grep -qw h{number} f*" for number in hunks)


def failing_with(*hunks):
    return "--", f"if {has(*hunks)}; then {BOOM}; fi"


def added(culprit):
    lines = (line for hunk in culprit["hunks"] for line in hunk["patch"].splitlines())
    return [line[1:].strip() for line in lines if line.startswith("+h")]


def test_one_of_200_hunks_is_shown_as_a_diff_that_applies_on_the_parent(repo, bireme):
    before = squash(repo, 20, 10).snapshot()
    done = bireme("bisect", *SURE, "--narrow", *failing_with(137), cwd=repo.path, code=0)
    result = bireme("status", "last", "--json", code=0).json
    (culprit,) = result["culprits"]
    assert (culprit["commit"], added(culprit)) == (repo["c2"], ["h137"])
    assert [(hunk["path"], hunk["without"]) for hunk in culprit["hunks"]] == [("f13", "cured")]
    assert culprit["narrowing"]["among"] == 201 and culprit["narrowing"]["rest"] == "cured"
    assert len(result["narrowing_runs"]) <= 14
    assert result["runs"] == len(result["history"]) + len(result["narrowing_runs"])
    assert "--narrow" in result["command"] and repo.snapshot() == before

    report = bireme("report", result["id"], code=0).stdout
    with open(f"{result['folder']}/{culprit['narrowing']['patch_file']}") as file:
        for text in (done.stdout, report, file.read(), culprit["hunks"][0]["patch"]):
            repo.git("checkout", "-qf", "c1")
            repo.git("apply", "--whitespace=nowarn", stdin=text.encode())
            assert repo.git("diff", "--shortstat").startswith("1 file changed, 1 insertion")
            assert "h137\t\n" in (repo.path / "f13").read_text()


def test_a_pair_is_found_among_subsets_that_do_not_build_side_by_side(repo, bisect):
    squash(repo)
    build = f"! {has(3)} || {has(18)} && ! {has(6)} || {has(9)}".replace(" && ! ", "; ! ")
    setup = "set -e; " + "; ".join(f"({part}) || exit 1" for part in build.split("; "))
    result = bisect(*SURE, "--narrow", "-j", 3, "--setup", setup, *failing_with(3, 11))
    (culprit,) = result["culprits"]
    assert added(culprit) == ["h3", "h11", "h18"]
    assert [hunk["without"] for hunk in culprit["hunks"]] == ["cured", "cured", "untestable"]


def test_a_spent_budget_gives_the_fewest_so_far_and_resume_goes_on(repo, bisect, answer, bireme):
    squash(repo)
    found = bisect(*SURE, *failing_with(2))
    assert found["culprits"][0]["hunks"] == [] and found["culprits"][0]["narrowing"] is None
    cut = answer("resume", found["id"], "--narrow", "--max-runs", found["runs"] + 2, cwd=repo.path)
    (culprit,) = cut["culprits"]
    assert (cut["outcome"], cut["reason"]) == ("found", "max_runs")
    assert "h2" in added(culprit) and 1 < len(culprit["hunks"]) < 21
    assert not culprit["narrowing"]["minimal"] and "budget" in culprit["narrowing"]["message"]
    assert "the fewest so far" in bireme("status", found["id"]).stdout

    done = answer("resume", found["id"], "--max-runs", 99)
    assert added(done["culprits"][0]) == ["h2"] and done["reason"] is None
    assert (
        done["narrowing_runs"][:2] == cut["narrowing_runs"] and done["history"] == found["history"]
    )
    with open(f"{done['folder']}/result.json", "w") as file:
        file.write("{")
    assert answer("status", found["id"])["culprits"] == done["culprits"]
    assert answer("resume", found["id"], "--narrow")["runs"] == done["runs"]


def test_a_flaky_failure_is_narrowed(repo, bisect, dice):
    squash(repo, 2, 2)
    command = f"if {has(2)} && [ {dice()} -lt 60 ]; then {BOOM}; fi"
    result = bisect(*ENDS, "--narrow", "--trust-failures", "--", command)
    assert added(result["culprits"][0]) == ["h2"]
    assert 0.9 < result["culprits"][0]["narrowing"]["confidence"] <= 1


def test_under_any_failure_a_crash_of_half_a_commit_is_not_the_failure(repo, bisect):
    squash(repo, 1, 6)
    half = f"if {has(0)} && ! {has(2)}; then echo \"NameError: name 'x'\" >&2; exit 1; fi"
    result = bisect(*SURE, "--narrow", "--any-failure", "--", f"{half}; {failing_with(4)[1]}")
    assert added(result["culprits"][0]) == ["h4"]


def test_each_change_is_narrowed_a_fix_too(repo, bisect):
    def files(c):
        return {"a": f"h{c}\n", "bug": f"{c in (1, 2)}\n", "c": f"{c}\n"}

    repo.line(4, files)
    result = bisect(*SURE, "--narrow", "--all", "--", f"if grep -q True bug; then {BOOM}; fi")
    assert [[h["path"] for h in c["hunks"]] for c in result["culprits"]] == [["bug"], ["bug"]]
    assert "+False" in result["culprits"][1]["hunks"][0]["patch"]


def test_a_metric_is_narrowed_to_the_hunk_that_moves_it(repo, bisect):
    squash(repo, 1, 4)
    command = f"if {has(1)}; then echo loss 9; else echo loss 2; fi"
    result = bisect(*SURE, "--narrow", "--metric", r"loss=loss (\d)", "--", command)
    assert added(result["culprits"][0]) == ["h1"]
    assert {run["value"] for run in result["narrowing_runs"]} == {2, 9}


def test_a_pinned_file_is_not_searched_and_a_long_diff_is_never_cut(repo, bireme):
    repo.commit("c0", {"f": "", "test": "1\n"})
    repo.commit("c3", {"f": "h1\n" * 1001, "test": "2\n"})
    words = ("bisect", *SURE, "--narrow", "--pin", "test", *failing_with(1))
    shown = bireme(*words, cwd=repo.path, code=0).stdout
    assert "1 of 1 hunk" in shown and "+h1" not in shown and ".patch (use this" in shown


def test_a_second_cause_is_said_to_be_there(repo, bireme):
    squash(repo, 1, 4)
    command = f"if {has(1)} || {has(3)}; then {BOOM}; fi"
    done = bireme("bisect", *SURE, "--narrow", "--", command, cwd=repo.path, code=0)
    assert "second cause" in done.stdout and "+h1" in done.stdout and "+h3" not in done.stdout


def test_bytes_that_a_terminal_cannot_show_are_in_the_file(repo, bireme):
    (repo.path / "f").write_bytes(b"caf\xe9\r\n")
    repo.commit("c0")
    (repo.path / "f").write_bytes(b"caf\xe9 \x1b[2J h1\r\n")
    repo.commit("c3", {"other": "x"})
    done = bireme("bisect", *SURE, "--narrow", "--json", *failing_with(1), cwd=repo.path, code=0)
    assert "\x1b" not in done.output and "cannot show it exactly" in done.stderr
    assert "cannot show this diff exactly" in bireme("report", "last", code=0).stdout
    repo.git("checkout", "-q", "c0")
    repo.git("apply", f"{done.json['folder']}/{repo['c3'][:12]}.patch")
    assert b"\xe9 \x1b[2J h1\r\n" in (repo.path / "f").read_bytes()


def test_a_person_judges_the_parts_too(repo, bireme):
    repo.commit("c0", {"a": "0", "b": "0"})
    repo.commit("c3", {"a": "1", "b": "1"})
    words = ("bisect", *ENDS, "--narrow", "--ask", "--json", "--", "cat a b")
    done = bireme(*words, cwd=repo.path, input="bad\ngood\ngood\nbad\n", code=0)
    assert "1 of 2 hunks" in done.stderr
    assert [hunk["path"] for hunk in done.json["culprits"][0]["hunks"]] == ["b"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--over", "env.N=1..9", "--narrow"), "has no parts"),
        (("--over", "placement", "--all"), "do not go together"),
        (("--good-env", "a", "--bad-env", "b", "--address", "127.0.0.1:1"), "the local cluster"),
        (("--good-env", "a"), "--good-env needs --bad-env"),
        (("--good-env", "a", "--bad-env", "b", "--bad", "main"), "do not go together"),
    ],
)
def test_flags_that_make_no_question_are_refused(repo, bireme, words, said):
    done = bireme("bisect", *words, "--", "true", cwd=repo.path, code=2)
    assert said in done.stderr
