"""Arguments reach the program that they are for, whole, or are refused. Real bash is the judge."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.arguments import appended, left_out, with_arguments
from bireme_jobs.jobfile.loader import from_document
from bireme_launcher.node.environment import argv

ARGUMENTS = ["--lr", "a b", "$HOME", "{a,b}", "*", "~", "it's", "", "#", "`x`;", "名\n字", "2"]
# Each writes the arguments that it got to a file of its own name.
PROGRAM = '#!/bin/sh\nfor word; do printf "%s\\0" "$word"; done > "$SEEN/${0##*/}"\n'


@pytest.fixture
def seen(tmp_path):
    for name in ("train", "other"):
        (tmp_path / name).write_text(PROGRAM)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "activate").write_text('other "$@"\n')
    (folder := tmp_path / "seen").mkdir()

    def run(command):
        for file in folder.iterdir():
            file.unlink()
        env = {"PATH": f"{tmp_path}:{os.defpath}", "SEEN": str(folder), "HOME": str(tmp_path)}
        # The pipes stay open until what runs in the background has ended.
        done = subprocess.run(argv(command), cwd=tmp_path, env=env, capture_output=True, input=b"")
        assert (done.returncode, done.stderr) == (0, b"")
        return {file.name: file.read_text().split("\0")[:-1] for file in folder.iterdir()}

    return run


@pytest.mark.parametrize(
    "command",
    [
        ("train", "x"),
        ("sh", "train", "-c", "x"),
        ("bash", "-c", "cd . && train x | tee log"),
        ("env", "A=1", "/bin/bash", "-euo", "pipefail", "-c", 'other; train "$@"'),
        ("bash", "-c", 'train x "$@"', "bash", "y"),
        "train x",
        "train x\n\n",
        "train \\\n  x \\\n",
        "train x # it's a note",
        "# a note\ntrain a#b\n# and | more\n",
        "train x;",
        "train x &",
        "train x & wait",
        "train x>log",
        "train >log x 2>&1 </dev/null",
        "train x &>log",
        "train x <<<text",
        "train x 2>&1 | tee log",
        "train x |& grep -v y | tee -a log",
        "train x > >(tee log)",
        "cat activate | train x",
        "train x && echo done",
        "train x || exit 1",
        "set -e\ncd .\nexport A='b; c'\nB=(1 2)\nmkdir -p out && exec train x\n",
        "exec 2>&1; A=1 env B=2 train $A",
        "source ./activate && train x",
        "N=$(nproc); train x",
        'eval "$(other hook)"; train x',
        'train "a|b" \'c;d\' e\\&f "$(other ")" | cat)" `other` ${A:-a b} $((1<<2)) $\'\\\'\'',
        "train <(other) done",
        'source ./activate; train x "$@" | other',
        'for i in 1; do train $i "${@}"; done; other',
        'if other; then (train $@); fi # "$@"',
        'train - "$@" <<-\'END\'\n\tit\'s "$@"\n\tEND\nother',
        'A=$(train "$@"); other \'"$@"\'',
        "bash -c 'train \"$@\"' bash",
    ],
    ids=json.dumps,
)
def test_only_the_program_gets_them_and_gets_them_as_text(seen, command):
    before = seen(command)
    assert seen(appended(command, ARGUMENTS)) == {**before, "train": before["train"] + ARGUMENTS}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("python a.py && python b.py", 'could be for "python a.py" or "python b.py"'),
        ("train\nother\n", "could be for"),
        ("train | other", "could be for"),
        ("other & train", "could be for"),
        ("source train.sh | other", "could be for"),
        ("other && source train.sh", "could be for"),
        ("A=$(train); other $A", 'could be for "train"'),
        ('cd . && eval "train x"; other', "could be for"),
        ("build/bin/test --x && other", "could be for"),
        ('ssh host train "$@"', "ssh would expand"),
        (("train", "$@"), "no shell reads a list"),
        ("# train", "no program"),
        ("for i in 1 2; do train; done", "a loop"),
        ("if true; then train; fi", "a loop"),
        ("(train)", "a group"),
        ("{ train; }", "a group"),
        ("python <<END\nprint(1)\nEND\n", "heredoc"),
        ("bash -lc 'train'", "-c script"),
        ("docker run image sh -c 'train \"$@\"'", "-c script"),
        (("sh", "-c", "train; other"), "could be for"),
        ("eval train", "eval would expand"),
        ("timeout 5 /usr/bin/ssh host train", "ssh would expand"),
        (("ssh", "host", "train"), "ssh would expand"),
        ('retry() { "$@" || "$@"; }; retry train', "a function"),
        ('set -- a b; train "$@"', "`set`"),
        ("train 'x", "closing '"),
        ('train "x', 'closing "'),
        ("train $(x", "bracket"),
        ("train \\", "backslash"),
        ("train " + "$(" * 5000, "nested"),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_where_that_is_not_clear_they_are_refused(command, reason):
    with pytest.raises(InputError, match=reason):
        appended(command, ARGUMENTS)


def job_of(**roles):
    return from_document({"roles": roles}, Path("/"))


def test_services_get_none_and_side_processes_only_if_they_ask():
    job = job_of(
        pserver={"command": "p; q"},
        trainer={"command": "t"},
        chief={"command": ["c"]},
        judge={"command": "j; k", "framework": "none"},
        asker={"command": 'a "$@"', "framework": "none"},
    )
    commands = [role.command for role in with_arguments(job, ["-x"]).roles.values()]
    assert commands == ["p; q", "t -x", ("c", "-x"), "j; k", "a -x"]
    assert left_out(job) == ["judge"]
    alone = job_of(only={"command": "o", "framework": "none"})
    assert with_arguments(alone, ["-x"]).roles["only"].command == "o -x"


@pytest.mark.parametrize("command", ["t", ["t"]])
@pytest.mark.parametrize(
    ("word", "reason"), [("a\0", "NUL"), ("\udcff", "UTF-8"), ("a" * 2**17, "128 KiB")], ids="abc"
)
def test_what_a_job_cannot_hold_is_refused(command, word, reason):
    with pytest.raises(InputError, match=reason):
        with_arguments(job_of(trainer={"command": command}), [word])
