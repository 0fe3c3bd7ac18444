import io
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bireme_jobs.failures.signature import make_failure, normalise, similar
from support import SHARED
from support.logs import read_log

OWN = sorted((Path(__file__).parent / "logs").glob("[!h]*.log"))
REAL = sorted([*SHARED.glob("logs/*.log"), *SHARED.glob("seeds/*.txt")])
FOLDERS = st.lists(st.from_regex(r"[a-z][a-z0-9_.-]{0,11}", fullmatch=True), min_size=1, max_size=5)


def read(text):
    return read_log(io.BytesIO(text.encode()))


def elsewhere(text, random, folder):
    """The same log, as another run on another host and commit would write it."""

    def number(_):
        return str(random.randrange(1, 10 ** random.randrange(2, 6)))

    def digits(match):
        return re.sub(r"\d", lambda _: str(random.randrange(6)), match[0])

    for pattern, replacement in (
        (r"(?<=0x)[0-9a-f]{2,}", lambda _: f"{random.getrandbits(47):x}"),
        (r"\d\d:\d\d:\d\d(?:\.\d+)?|(?<=Aborted at )\d+", digits),
        (r"(?:(?<=PID )|(?<=pid: )|(?<=line )|(?<=step )|(?<=Batch ))\d+", number),
        (r"(?:(?<=\.cc:)|(?<=\.cpp:)|(?<=\.h:)|(?<=\.cu:)|(?<=\.hpp:))\d+", number),
        (r"\b\d+\.\d+\.\d+\.\d+\b", lambda m: ".".join(number(m)[:2] for _ in range(4))),
        (r"(?<![\w./])/(?:job|src|srv|opt|paddle|venv|benchmark)(?=/)", "/" + "/".join(folder)),
    ):
        text = re.sub(pattern, replacement, text)
    return text


@pytest.mark.slow
@pytest.mark.parametrize("log", OWN + REAL, ids=lambda path: path.stem)
@settings(max_examples=8, deadline=None, database=None, derandomize=True)
@given(random=st.randoms(use_true_random=True), folder=FOLDERS)
def test_signature_survives_addresses_pids_times_paths_and_lines(log, random, folder):
    text = log.read_text()
    assert read(elsewhere(text, random, folder)).signature == read(text).signature


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("No such file: '/tmp/a1/slot-0/rows.txt'", "No such file: '/home/b/rows.txt'"),
        ("No such file: '/work/run-a81f'", "No such file: '/data/x/run-07c2'"),
        ("cannot open /tmp/tmpa_9xk2lq", "cannot open /var/tmp/tmpqwertyui"),
        ("cannot reach node-a.internal:6170", "cannot reach 10.0.0.12:41000"),
        ("cannot reach http://alpha/v1", "cannot reach http://beta.local:80/v1"),
        ("trainer.0 (rank0, cuda:0) gave up", "trainer.13 (rank13, cuda:5) gave up"),
        ("shape [64, 1] at step 9", "shape [8, 3, 224] at step 12000"),
        ("took 1.5 s, got -3e-05", "took 200 ms, got 7"),
        ("object <Net at 0x7f3a10> in 3fa85f6", "object <Net at 0x55aa00> in 9c1d2e07aa"),
        ("at 2026-01-02T03:04:05Z", "at 2027-11-12 13:14:15,161"),
        ("job 123e4567-e89b-12d3-a456-426614174000", "job abcdefab-abcd-abcd-abcd-abcdefabcdef"),
    ],
)
def test_what_varies_between_runs_is_dropped(one, other):
    assert normalise(one) == normalise(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("expected float32", "expected float64"),
        ("KeyError: 'fc1'", "KeyError: 'fc2'"),
        ("No such file: '/data/train'", "No such file: '/data/test'"),
        ("x < y", "x > y"),
    ],
)
def test_what_names_the_bug_is_kept(one, other):
    assert normalise(one) != normalise(other)


def test_checks_differ_by_their_condition_but_not_by_its_values():
    line = "F0101 00:00:00.000001 1 a.cc:1] Check failed: {}\n"
    a, b, c, d = (
        read(line.format(text))
        for text in ("n == 2 (5 vs. 2)", "n == 2 (9 vs. 2)", "n == 3 (5 vs. 3)", "m == 2 (5 vs. 2)")
    )
    assert a.signature == b.signature
    assert len({a.signature, c.signature, d.signature}) == 3
    assert not similar(a, c)
    assert not similar(a, d)


def test_made_failures():
    one = make_failure("timeout", "Ran for 31s", role="trainer", index=0)
    assert one.signature == make_failure("timeout", "Ran for 90s", role="ps", index=3).signature
    assert one.signature != make_failure("stalled", "Ran for 31s").signature
    loss, auc = (make_failure("expectation", "missed", key=key) for key in ("loss", "auc"))
    assert loss.signature == make_failure("expectation", "other words", key="loss").signature
    assert not similar(loss, auc)


def test_no_two_fixtures_with_different_errors_are_similar():
    failures = [read_log(log) for log in OWN]
    placed = [f for f in failures if f.kind in ("exception", "check_failed", "signal") and f.stack]
    assert [
        (a.message, b.message) for a in placed for b in placed if a != b and similar(a, b)
    ] == []
