"""`--good-env` and `--bad-env`, through the command and with real uv."""

import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.wheels import write_wheel

ENVS = ("--good-env", "good", "--bad-env", "bad", "--deterministic")


def failing_if(condition, *modules):
    return "--", "python", "-c", f"import {', '.join(modules)}\nif {condition}: raise KeyError('x')"


def moved(result):
    return [(p["name"], p["old"], p["new"]) for p in result["culprits"][0]["packages"]]


@pytest.fixture
def index(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def search(answer, tmp_path, index):
    """With an index that only pip has been told of."""
    (tmp_path / "pip.conf").write_text("[global]\nno-index = true\n")
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "PIP_FIND_LINKS": str(index)}
    # Versions of a module are alike in size and time, so stale bytecode would pass for fresh.
    env |= {"UV_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
    return lambda *words, command="bisect", **more: answer(
        command, *words, cwd=tmp_path, env=env, **more
    )


@pytest.fixture
def freezes(tmp_path, index):
    def write(count, requires=lambda name, version: (), good="", bad=""):
        names = [f"p{number:02}" for number in range(count)]
        for side, version, more in (("good", "1.0", good), ("bad", "2.0", bad)):
            for name in names:
                write_wheel(index, name, version, requires(name, version))
            (tmp_path / side).write_text("".join(f"{name}=={version}\n" for name in names) + more)

    return write


def test_one_of_40_is_found_in_ten_runs_with_the_one_that_it_must_move_with(freezes, search):
    freezes(40, lambda name, version: [f"p31=={version}"] * (name == "p07"))
    both = "p07.VERSION == '2.0' == p31.VERSION"
    result = search(
        *ENVS, *failing_if(f"{both} or 1 / (p07.VERSION == p31.VERSION) < 1", "p07", "p31")
    )
    assert moved(result) == [("p07", "1.0", "2.0"), ("p31", "1.0", "2.0")]
    assert result["runs"] <= 10 and result["outcome"] == "found"
    assert {run["verdict"] for run in result["narrowing_runs"]} == {"pass", "fail"}
    assert not os.listdir(f"{result['folder']}/environments")


def test_a_budget_then_the_package_then_its_first_bad_release(freezes, search, index, bireme):
    freezes(8, lambda name, version: [f"p06=={version}"] * (name == "p02"))
    for version in ("1.1", "1.2", "1.10", "1.11rc1", "1.12", "2.1"):
        write_wheel(index, "p02", version, [f"p06=={version}"])
        write_wheel(index, "p06", version)
    job = failing_if("p02.VERSION == p06.VERSION not in ('1.0', '1.1', '1.2')", "p02", "p06")
    cut = search(*ENVS, "--max-runs", 3, *job, code=1)
    assert (cut["outcome"], cut["reason"]) == ("inconclusive", "max_runs")
    assert ("p02", "1.0", "2.0") in moved(cut) and len(moved(cut)) < 8
    assert len(moved(search(cut["id"], "--max-runs", 50, command="resume"))) == 2
    done = search(cut["id"], "--narrow", command="resume")
    assert moved(done) == [("p02", "1.0", "1.10"), ("p06", "1.0", "1.10")]
    assert done["culprits"][0]["packages"][0]["last_good"] == "1.2"
    for shown in (bireme("status", done["id"]), bireme("report", done["id"])):
        assert "the first bad release" in shown.stdout


def test_what_had_to_be_held_back_with_the_culprit_is_named(freezes, search, bireme):
    freezes(4, lambda name, version: ["p02>=2"] * ((name, version) == ("p01", "2.0")))
    result = search(*ENVS, *failing_if("'2.0' in (p01.VERSION, p02.VERSION)", "p01", "p02"))
    assert moved(result) == [("p02", "1.0", "2.0")]
    assert result["culprits"][0]["narrowing"]["dependants"] == ["p01"]
    assert "and p01, which cannot do without it" in bireme("status", result["id"]).stdout


def test_the_release_is_sought_although_the_old_one_breaks_on_what_the_new_needs(
    freezes, search, index
):
    freezes(2, lambda name, version: ["p01>=2"] * ((name, version) == ("p00", "2.0")))
    for version in ("1.1", "1.2"):
        write_wheel(index, "p00", version)
    broken = "p00.VERSION == '1.0' != p01.VERSION and 1 / 0"
    result = search(
        *ENVS, "--narrow", *failing_if(f"{broken} or p00.VERSION > '1.1'", "p00", "p01")
    )
    assert moved(result) == [("p00", "1.0", "1.2"), ("p01", "1.0", "2.0")]


def test_virtualenvs_are_read_and_never_altered_even_by_a_job_that_names_one(
    freezes, search, index, tmp_path
):
    freezes(3, good="extra==1.0\n")
    write_wheel(index, "extra", "1.0")
    for side in ("good", "bad"):
        frozen, uv = (tmp_path / side).rename(tmp_path / f"{side}.txt"), [find_uv_bin(), "-qn"]
        subprocess.run([*uv, "venv", "-p", sys.executable, tmp_path / side], check=True)
        sync = ["pip", "sync", "--no-index", "-f", index, "-p", tmp_path / side, frozen]
        subprocess.run([*uv, *sync], check=True)

    def files():
        return {
            p: p.lstat().st_mtime_ns for s in ("good", "bad") for p in (tmp_path / s).rglob("*")
        }

    before = files()
    result = search(*ENVS, "--", "bad/bin/python", "-c", "import extra")
    assert moved(result) == [("extra", "1.0", None)] and files() == before


def test_lines_that_cannot_be_searched_are_named_beside_the_answer(freezes, search, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/own.py").write_text("")
    odd = "-e ./mine\nbuilt @ file:///nowhere/work\nprivate==1.0\n"
    freezes(3, good=odd + f"-e git+{tmp_path.as_uri()}/gone@1a2b#egg=gone\n", bad=odd)
    result = search(*ENVS, *failing_if("p01.VERSION == '2.0'", "p01", "own"))
    assert moved(result) == [("p01", "1.0", "2.0")]
    gaps = [c["detail"] for c in result["checks"] if c["state"] == "unchecked"]
    assert [gap.split()[0] for gap in gaps] == ["-e", "built", "private==1.0", "gone"]
    assert os.listdir(tmp_path / "mine") in (
        ["own.py"],
        ["own.py", "__pycache__"],
        ["__pycache__", "own.py"],
    )


def test_a_job_that_installs_its_own_versions_gets_no_answer(freezes, search):
    freezes(2)
    job = failing_if("p01.VERSION == '2.0'", "p01")
    result = search(*ENVS, "--setup", "pip install -q p01==2.0", *job, code=1)
    assert result["culprits"] == [] and "the job itself installed another p01" in result["message"]


def test_real_wheels_the_release_of_markupsafe_that_broke_jinja(answer, tmp_path):
    """MarkupSafe 2.1.0 removed `soft_unicode`, which Jinja2 2.11 imports."""
    good = "Jinja2==2.11.3\nMarkupSafe==2.0.0\nidna==3.3\nsix==1.15.0\n"
    (tmp_path / "good").write_text(good)
    (tmp_path / "bad").write_text("Jinja2==2.11.3\nMarkupSafe==2.1.1\nidna==3.7\nsix==1.16.0\n")
    if sys.version_info >= (3, 12):
        pytest.skip("these releases do not build on this Python")
    result = answer(
        "bisect", *ENVS, "--narrow", "--", "python", "-c", "import jinja2", cwd=tmp_path
    )
    assert moved(result) == [("markupsafe", "2.0.0", "2.1.0")]
