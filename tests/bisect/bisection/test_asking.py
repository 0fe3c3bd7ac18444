"""`--ask`, with a person who reads each run."""

import signal
import subprocess

import pytest

FLAGS = ("bisect", "--good", "c0", "--bad", "main", "--ask", "--no-priors", "--json")


@pytest.fixture
def history(repo):
    # The exit codes say nothing of what the person sees.
    return repo.line(16, lambda i: {"t": f"echo {'garbled' if i >= 6 else 'fluent'}; exit {i % 2}"})


def until_asked(process):
    shown = ""
    while not shown.endswith("(q)uit: ") and (letter := process.stderr.read(1)):
        shown += letter
    return shown.rpartition("\n\n")[2] if shown.endswith("(q)uit: ") else None


@pytest.mark.parametrize("slots", [1, 3])
def test_the_person_sees_each_run_and_overrules_its_exit_code(bireme, history, slots):
    words = (*FLAGS, f"-j{slots}", "--", "sh t")
    process = bireme.start(*words, cwd=history.path, stdin=subprocess.PIPE)
    while shown := until_asked(process):
        assert ("garbled" in shown) != ("fluent" in shown)
        process.stdin.write("B\n" if "garbled" in shown else " good \r\n")
        process.stdin.flush()
    result = bireme.finish(process, 0).json
    assert result["culprits"][0]["commit"] == history["c6"]
    assert bireme("report", result["id"], code=0).stdout.count("judged") >= 1


def test_a_run_that_was_not_judged_is_asked_about_again_and_not_repeated(bireme, history):
    first = bireme(*FLAGS, "--", "sh t", cwd=history.path, input="what?\nbad\n", code=130).json
    assert (first["runs"], len(first["history"])) == (2, 1)
    assert not first["set_aside"]
    process = bireme.start("resume", first["id"], "--json", stdin=subprocess.PIPE)
    assert f"Run {first['id']}.2 of {history['c0'][:7]} c0" in until_asked(process)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    assert bireme.finish(process, 130).json["runs"] == 2
    result = bireme("resume", first["id"], "--json", input="g\ns\nq\n", code=130).json
    assert [run["verdict"] for run in result["history"]] == ["fail", "pass", "untestable"]
    assert result["other_failures"][0]["description"] == "you skipped it"
