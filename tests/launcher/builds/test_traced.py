"""Builds in a bisect: what a setup is seen to read and write decides when it is run again."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from bireme_jobs.spec import Setup
from bireme_launcher.builds.heuristics import download_caches
from bireme_launcher.protocol.sandbox import Sandbox
from support.cli import wait_until
from support.node import Node, need_tracing

needs_make = pytest.mark.skipif(not shutil.which("make"), reason="no make")


@pytest.fixture
def node(tmp_path):
    need_tracing()
    with Node(tmp_path) as node:
        yield node


@pytest.fixture
def other(node):
    with Node(node.top, 1) as other:
        yield other


@pytest.fixture
def there(tmp_path):
    (tmp_path / "there").mkdir()
    return tmp_path / "there"


def walk(node, codes, command, setup, **files):
    """The number of builds and the output, at commits that differ in the file `code`."""
    runs = [node.run(command, {"code": code, **files}, setup) for code in codes]
    assert not [fault for ran in runs for fault in ran.faults]
    return [f"{ran.builds}:{ran.output}" for ran in runs]


@pytest.mark.parametrize(
    "script",
    [
        "cp code {there}/code",
        "cp code {there}/code; touch $BIREME_PREFIX/also",
        "mkdir -p d; cp code d; rm -r {there}; mv d {there}",
        "cp code $BIREME_PREFIX; ln -sf $BIREME_PREFIX/code {there}/code",
        "ln -s {there} link; cp code link",
    ],
)
def test_a_script_that_installs_outside_is_run_again(node, there, script):
    seen = walk(node, "aaba", f"cat {there}/code", "sh build", build=script.format(there=there))
    assert seen == ["1:a", "0:a", "1:b", "1:a"]


def test_an_install_that_somebody_changed_is_made_again(node, there):
    arguments = (f"cat {there}/code", "sh build")
    assert walk(node, "a", *arguments, build=f"cp code {there}") == ["1:a"]
    (there / "code").write_text("the user's")
    assert walk(node, "a", *arguments, build=f"cp code {there}") == ["1:a"]


def test_logs_passing_files_and_download_caches_are_no_install(node, there):
    build = f"""
        cd {there}; mkdir -p .cache/pip; date > .cache/pip/$$; date > build.log; date >> builds
        date > passing; rm passing; cd -; cp code built
    """
    assert walk(node, "aba", "cat built", "sh build", build=build) == ["1:a", "1:b", "0:a"]


def test_caches_are_known_where_they_have_been_moved():
    is_cache = download_caches({"XDG_CACHE_HOME": "/x", "CCACHE_DIR": "/c", "CARGO_HOME": "/r"})
    assert all(map(is_cache, ["/x/uv/a", "/c/0/a", "/r/registry/a", "/h/.cache/pip/a"]))
    assert not any(map(is_cache, ["/x/app/a", "/code/a", "/r/bin/a", "/h/.m2/repository/a"]))


def test_a_build_that_found_its_files_installed_is_not_trusted_once_another_wrote(node, there):
    (there / "code").write_text("a")
    build = f"cmp -s code {there}/code || cp code {there}"
    seen = walk(node, "aba", f"cat {there}/code", "sh build", build=build)
    assert [text[-1] for text in seen] == ["a", "b", "a"]


def test_a_run_whose_install_is_replaced_under_it_does_not_count(node, other, there):
    (there / "code").write_text("a")
    files = {"code": "a", "build": f"cmp -s code {there}/code || cp code {there}"}
    waits = f"touch {there}/running; until grep -q b {there}/code; do sleep 0.01; done"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(
            node.run, waits + f"; until [ -e {there}/go ]; do sleep 0.01; done", files, "sh build"
        )
        wait_until((there / "running").exists)
        second = other.run(
            f"touch {there}/go; cat {there}/code", {**files, "code": "b"}, "sh build"
        )
    assert first.result().faults == ["another run's setup installed over this run's build."]
    assert (second.output, second.faults) == ("b", [])


def test_parallel_runs_take_turns_from_the_first_build_on(node, other, there):
    command, build = f"sleep 0.1; cat {there}/code", f"cp code {there}"
    with ThreadPoolExecutor() as pool:
        slots = [
            pool.submit(walk, slot, codes, command, "sh build", build=build)
            for slot, codes in ((node, "ab"), (other, "cd"))
        ]
    assert [slot.result() for slot in slots] == [["1:a", "1:b"], ["1:c", "1:d"]]


def test_a_setup_that_installs_nothing_builds_side_by_side_after_the_first(node, other, there):
    meet = f"echo >> {there}/$1; until [ $(wc -l < {there}/$1) = 2 ]; do sleep 0.01; done"
    files = {"meet": meet, "build": "grep -q first code || sh meet builds"}
    node.run("true", {"code": "first", **files}, "sh build")
    with ThreadPoolExecutor() as pool:
        slots = [
            pool.submit(walk, slot, code, "sh meet runs; cat code", "sh build", **files)
            for slot, code in ((node, "a"), (other, "b"))
        ]
    assert [slot.result() for slot in slots] == [["1:a"], ["1:b"]]


def test_an_install_that_leads_back_to_one_checkout_serves_no_other(node, other, there):
    arguments = (f"cat {there}/code", "sh build")
    build = f"ln -sf $PWD/code {there}"
    assert walk(node, "a", *arguments, build=build) == ["1:a"]
    node.check_out({"code": "b"})
    assert walk(other, "a", *arguments, build=build) == ["1:a"]


@needs_make
def test_make_is_not_misled_by_a_newer_install_from_another_checkout(node, other, there):
    makefile = f"{there}/code: code\n\tcp code {there}\n"
    turns = [(node, "a"), (other, "b"), (node, "a"), (other, "b")]
    seen = [walk(slot, c, f"cat {there}/code", "make", Makefile=makefile)[0] for slot, c in turns]
    assert [text[-1] for text in seen] == ["a", "b", "a", "b"]


@needs_make
def test_make_is_not_misled_by_the_users_own_newer_install(node, there):
    makefile = f"{there}/code: code\n\tcp code {there}\n"
    walk(node, "a", "true", None, Makefile=makefile)
    (there / "code").write_text("the user's")
    assert walk(node, "a", f"cat {there}/code", "make", Makefile=makefile) == ["1:a"]


@needs_make
@pytest.mark.parametrize("folder", [".", "$BIREME_CACHE", "..", "{there}"])
def test_a_build_that_overlooks_a_changed_file_is_made_again_clean(node, there, folder):
    out = folder.format(there=there)
    rule = "$(OUT)/app: main\n\tcat main code > $@\n"
    makefile = f"all: $(OUT)/app\n\tcp $< $(BIREME_PREFIX)\n{rule}"
    setup = f"make OUT={out}"
    seen = walk(node, "aba", "cat $BIREME_PREFIX/app", setup, Makefile=makefile, main="")
    assert seen[:2] == ["1:a", "2:b"]
    assert seen[2].endswith(":a")


@needs_make
def test_a_sound_makefile_stays_incremental_and_its_trace_has_all_the_sources(node):
    makefile = "app: a.o b.o\n\tcat $^ > $@\n%.o: %\n\tcp $< $@\n"
    commits = [{"Makefile": makefile, "a": a, "b": b} for a, b in ("11", "21", "11", "12")]
    runs = [node.run("cat app", files, "make") for files in commits]
    assert [f"{ran.builds}:{ran.output}" for ran in runs] == ["1:11", "1:21", "0:11", "1:12"]
    assert runs[3].traces.setup.written == {"b.o", "app"}
    assert {"a", "b"} <= runs[3].traces.setup.read


@needs_make
def test_a_stamp_file_does_not_stand_in_for_what_the_prefix_lacks(node):
    makefile = "done:\n\techo tool > $(BIREME_PREFIX)/tool; touch done\n"
    seen = walk(node, "ab", "cat $BIREME_PREFIX/tool", "make", Makefile=makefile)
    assert seen == ["1:tool", "2:tool"]


def test_inputs_share_a_build_only_where_the_files_that_it_read_are_the_same(node):
    setup = Setup("cat req code extra > $BIREME_PREFIX/all 2> /dev/null; true", inputs=("req",))
    commits = [{"code": "a"}, {"code": "a", "doc": ""}, {"code": "b"}, {"code": "a", "extra": "x"}]
    runs = [node.run("cat $BIREME_PREFIX/all", {"req": "", **f}, setup) for f in commits * 2]
    assert [ran.output for ran in runs] == ["a", "a", "b", "ax"] * 2
    assert [ran.builds for ran in runs] == [1, 0, 1, 1, 0, 0, 0, 0]


def test_what_a_run_puts_in_a_shared_prefix_is_not_found_by_the_next_commit(node):
    command = "cp -n code $BIREME_PREFIX 2> /dev/null; cat $BIREME_PREFIX/code"
    assert walk(node, "ab", command, Setup("true", inputs=())) == ["1:a", "1:b"]


def test_a_build_in_the_cache_folder_is_reused_only_by_runs_that_do_without_it(node):
    files = {
        "build": "cp code $BIREME_CACHE; cp code $BIREME_PREFIX",
        "t": "cat $BIREME_CACHE/code",
    }
    without = walk(node, "aba", "cat $BIREME_PREFIX/code", "sh build", **files)
    assert without == ["1:a", "1:b", "0:a"]
    assert walk(node, "aaba", "sh t", "sh build", **files) == ["1:a", "0:a", "1:b", "1:a"]


def test_a_build_is_made_again_when_an_outside_file_that_it_read_has_changed(node, there):
    seen = []
    for text in ("1", None, "22"):
        if text:
            (there / "header").write_text(text)
        seen += walk(node, "a", "cat built", "sh build", build=f"cp {there}/header built")
    assert seen == ["1:1", "0:1", "1:22"]


def test_a_build_that_nobody_watched_is_not_reused(node):
    assert node.run("true", {}, "true", Sandbox()).builds == 1
    assert [node.run("true", {}, "true").builds for _ in range(2)] == [1, 0]
