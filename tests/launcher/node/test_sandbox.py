"""What a trial's processes are seen to open, and what they are kept from changing."""

import ctypes
import dataclasses
import os
import shutil
import struct
import sys
from pathlib import Path

import pytest

from bireme_launcher.client.abilities import cannot_mount, cannot_trace
from bireme_launcher.node.sandbox import observer
from bireme_launcher.node.sandbox.view import View
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.store.trace import Trace, read_trace
from support.node import TRACED, Node, as_nobody, in_child, need_mounts, need_tracing


@pytest.fixture
def node(tmp_path):
    need_tracing()
    with Node(tmp_path) as node:
        yield node


@pytest.fixture(params=["this user", "nobody"])
def as_anybody(request, tmp_path):
    return as_nobody if request.param == "nobody" else lambda action: action(tmp_path)


def traced(**keys):
    return dataclasses.replace(TRACED, **keys)


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def near(paths, top):
    """Without the system's own files."""
    return {p.replace(str(top), "TOP") for p in paths if p[0] != "/" or p.startswith(str(top))}


def test_a_trace_has_what_was_read_missed_and_written(as_anybody):
    def check(top):
        need_tracing()
        out = make(top / "out", {"data": "", "old": "", "log": "", "full/file": ""})
        (out / "sh").symlink_to("/bin/sh")
        script = f"""
            ./tool; (cd src; cat ./../src//a); ls src; ln -s {out} link; cat link/data
            cat nil ../data/nil {out}/nil; echo > no/folder; mkdir src; rm -f gone
            echo > new; echo >> grown; echo >> {out}/log; echo > /dev/null; rmdir {out}/full
            mv {out}/old {out}/moved; echo > $BIREME_OUTPUT/x; echo > $BIREME_CACHE/x
        """
        with Node(top) as node:
            files = {"tool": f"#!{out}/sh\n", "src/a": "", "unread": ""}
            trace = node.run(script, files).traces.replicas
        assert near(trace.read, top) == {"tool", "src/a", "link/data", "TOP/out/data", "TOP/out/sh"}
        assert trace.missing == {"nil", "../data/nil", "no/folder"}
        written = {"link", "new", "grown", "TOP/out/old", "TOP/out/moved"}
        assert (near(trace.written, top), trace.gap) == (written, None)
        assert not any(path.startswith(("/proc/", "/dev/")) for path in trace.read | trace.written)

    as_anybody(check)


def test_a_link_that_is_pointed_elsewhere_is_followed_anew(node):
    script = "ln -s a l; cat l/x; ln -sfn b l; cat l/x; cat l/../y"
    ran = node.run(script, {"a/x": "", "b/x": "", "y": ""})
    assert near(ran.traces.replicas.read, node.top) == {"l/x", "a/x", "b/x", "y"}


def test_threads_odd_names_and_bytecode_are_traced(node):
    code = (
        "import os, threading\n"
        "at = os.open('.', os.O_RDONLY)\n"
        "work = lambda n: [os.close(os.open(b'%d\\n\\xff' % n, os.O_CREAT, dir_fd=at))]\n"
        "[threading.Thread(target=work, args=[n]).start() for n in range(20)]\n"
    )
    ran = node.run([sys.executable, "-c", code])
    assert {f"{n}\n\udcff" for n in range(20)} <= ran.traces.replicas.written
    lib = make(node.top / "lib", {"m.py": "", "__pycache__/m.cpython-311.pyc": ""})
    read = node.run(f"cat {lib}/__pycache__/*").traces.replicas.read
    assert f"{lib}/m.py" in read


def test_protected_folders_refuse_every_kind_of_write_but_bytecode(as_anybody):
    def check(top):
        need_tracing()
        tree = make(top / "tree", dict.fromkeys("abcdef", "mine"))
        script = f"""
            ln -s {tree} link; echo > link/a; echo > own; mv own {tree}/g; cd {tree}
            echo >> b; rm c; mv d ..; chmod 0 e; touch f; mkdir h; ln -s a i; mkdir -p {tree}
            mkdir __pycache__ && echo -n > __pycache__/x.pyc; cat a
        """
        with Node(top) as node:
            ran = node.run(script, sandbox=traced(protected=(str(tree),)))
        assert contents(tree) == {**dict.fromkeys("abcdef", "mine"), "__pycache__/x.pyc": ""}
        refused = {"link/a", *(f"TOP/tree/{name}" for name in "abcdefghi")}
        assert near(ran.traces.replicas.refused, top) == refused
        assert "Read-only file system" in ran.output
        assert ran.output.endswith("mine")

    as_anybody(check)


def test_a_cached_build_brings_its_trace_and_an_untraced_part_says_so(node):
    only_setup = Sandbox(trace_setup=True)
    runs = [node.run("true", {"a": ""}, "cp a $BIREME_PREFIX", only_setup) for _ in range(2)]
    assert [(ran.builds, near(ran.traces.setup.read, node.top)) for ran in runs] == [
        (1, {"a"}),
        (0, {"a"}),
    ]
    assert runs[1].traces.setup.gap is None
    assert runs[1].traces.replicas == Trace(gap="the run was not traced")
    assert "nil" in node.run("true", setup="cat nil").traces.setup.missing


def test_a_job_that_cannot_be_traced_runs_all_the_same(node):
    code = (
        "from bireme_launcher.client.abilities import cannot_trace; print(cannot_trace(), end='')"
    )
    ran = node.run([sys.executable, "-c", code])
    assert ran.output == "another program is already tracing these processes"


def test_a_process_that_hides_its_memory_leaves_a_gap_and_sudo_is_left_alone():
    def check(top):
        need_tracing()
        code = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print(open('a').read())"
        with Node(top) as node:
            hidden = node.run([sys.executable, "-c", code], {"a": "read"})
            sudo = node.run(": sudo; grep NoNewPrivs /proc/self/status")
        assert hidden.output == "read"
        assert "could not be seen" in hidden.traces.replicas.gap
        assert "sudo" in sudo.traces.replicas.gap
        assert sudo.output in Path("/proc/self/status").read_text()

    as_nobody(check)


def test_processes_that_are_killed_in_the_middle_of_a_call_harm_no_other(node):
    script = """
        for round in $(seq 30); do
            while :; do : < a; done & sleep 0.002; kill -9 $!; wait $! 2> /dev/null
        done
        while :; do : < a; done &
        cat b
    """
    ran = node.run(script, {"a": "", "b": "done"})
    assert (ran.output, ran.faults, ran.traces.replicas.gap) == ("done", [], None)
    assert node.run("cat b").output == "done"


def test_a_trace_stops_growing_and_goes_on_protecting(tmp_path, monkeypatch):
    monkeypatch.setattr(observer, "MOST_PATHS", 3)
    rules = {"names": {}, "protected": {str(tmp_path): True}, "watched": {}}
    root, noted = os.open("/", os.O_PATH), []
    watcher = observer.Observer(View(root), rules, lambda kind, _: noted.append(kind))
    for name in make(tmp_path, dict.fromkeys("abcdef", "")).iterdir():
        watcher.read(str(name))
    assert not watcher.create(f"{tmp_path}/new")
    os.close(root)
    assert noted == ["read", "read", "read", "gap", "refused"]


def test_a_damaged_trace_has_a_gap(tmp_path):
    (file := tmp_path / "trace").write_text('["begun",""]\n["read","a"]\n["re')
    assert read_trace([file]) == Trace(read=frozenset("a"))
    file.write_text("rubbish\n")
    assert read_trace([file]).gap == "trace is damaged"


def test_each_build_has_its_own_layer_and_the_real_folder_is_untouched(as_anybody):
    def check(top):
        need_mounts(top)
        before = {"pkg/old": "old", "pkg/code": "user", "gone": "", "dir/kept": "!"}
        venv = make(top / "my venv,1:2", before)
        sandbox = traced(layered=(str(venv),), protected=(str(top),))
        setup = f"""
            V='{venv}'; rm -r "$V/pkg" "$V/gone"; mkdir "$V/pkg"; cp code "$V/pkg"
            mv "$V/dir" "$V/moved"
        """
        command = f"cd '{venv}'; echo $(ls) $(cat pkg/* moved/*); echo litter > pkg/litter"
        with Node(top) as node:
            runs = [node.run(command, {"code": text}, setup, sandbox) for text in "121"]
        assert [(ran.builds, ran.output) for ran in runs] == [
            (1, "moved pkg 1!"),
            (1, "moved pkg 2!"),
            (0, "moved pkg 1!"),
        ]
        assert not runs[0].traces.setup.refused
        assert f"{venv}/pkg/code" in runs[2].traces.replicas.read
        assert contents(venv) == before
        assert not os.listdir(top / "cache" / "spools")

    as_anybody(check)


def test_the_replicas_share_one_layer(node):
    need_mounts(node.top)
    (venv := node.top / "venv").mkdir()
    script = f"cd {venv}; touch $$; until [ $(ls | wc -l) = 2 ]; do sleep 0.01; done; echo met"
    assert node.run(script, sandbox=Sandbox(layered=(str(venv),)), replicas=2).output == "met"
    assert not os.listdir(venv)


def test_a_layer_that_names_its_checkout_serves_no_other(node):
    need_mounts(node.top)
    (venv := node.top / "venv").mkdir()
    arguments = (f"cat {venv}/pth", {}, f"pwd > {venv}/pth", traced(layered=(str(venv),)))
    with Node(node.top, 1) as other:
        assert [n.run(*arguments).output for n in (node, other)] == [
            str(node.root),
            str(other.root),
        ]


def test_binds_show_the_commits_files_in_place_of_an_installed_copy(as_anybody):
    def check(top):
        need_mounts(top)
        before = {"pkg/a": "x", "one.py": "x", "lacking/a": "L", "kind": "K"}
        site = make(top / "site", before)
        places = {"pkg": "src/pkg", "one.py": "one.py", "lacking": "nil", "kind": "src"}
        binds = tuple((str(site / name), place) for name, place in places.items())
        with Node(top) as node:
            ran = node.run(
                f"cd {site}; cat pkg/a one.py lacking/a kind; echo > pkg/new",
                {"src/pkg/a": "A", "one.py": "1"},
                sandbox=traced(binds=binds, protected=(str(site),)),
            )
        trace = ran.traces.replicas
        assert (ran.output, contents(site), trace.written) == ("A1LK", before, {"src/pkg/new"})
        read = {"src/pkg/a", "one.py", "TOP/site/lacking/a", "TOP/site/kind"}
        assert near(trace.read, top) == read

    as_anybody(check)


def test_an_installer_cannot_delete_the_checkout_through_a_bind(node):
    need_mounts(node.top)
    site = make(node.top / "site", {"pkg/a": "old"})
    sandbox = traced(layered=(str(site),), protected=(str(site),), binds=((f"{site}/pkg", "pkg"),))
    assert node.run("cat pkg/a", {"pkg/a": "new"}, f"rm -r {site}/pkg", sandbox).output == "new"


@pytest.mark.skipif(not shutil.which("make"), reason="no make")
def test_a_setup_that_builds_in_the_users_tree_builds_the_commit_there(node):
    need_mounts(node.top)
    tree = make(node.top / "tree", {"Makefile": "app: src/code\n\tcp $< $@\n", "src/code": "user"})
    sandbox = traced(layered=(str(tree),), binds=((f"{tree}/src", "src"),))
    for other in "12":
        node.check_out({"src/code": "commit", "other": other})
        (tree / "app").write_text("the user's newer build")
        assert node.run(f"cat {tree}/app", None, f"make -C {tree}", sandbox).output == "commit"


def forbid(call):
    """Make a system call fail with EPERM from now on, as a container's profile does."""
    number = {"unshare": (272, 97), "seccomp": (317, 277)}[call][os.uname().machine != "x86_64"]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert (prctl(38, 1, 0, 0, 0), prctl(22, 2, program, 0, 0)) == (0, 0)


def test_where_namespaces_are_forbidden_the_run_goes_on_and_writes_are_refused(tmp_path):
    def check():
        forbid("unshare")
        why = "this system does not allow mount namespaces (Operation not permitted)"
        assert (cannot_mount(tmp_path), cannot_trace()) == (why, None)
        (venv := tmp_path / "venv").mkdir()
        sandbox = traced(layered=(str(venv),), protected=(str(venv),))
        with Node(tmp_path) as node:
            ran = node.run("echo ran", {}, f"touch {venv}/x; true", sandbox)
        assert (ran.output, os.listdir(venv)) == ("ran", [])
        assert (ran.traces.setup.refused, ran.traces.setup.unmounted) == ({f"{venv}/x"}, why)

    need_tracing()
    in_child(check)


def test_where_tracing_is_forbidden_a_build_that_might_lie_anywhere_is_made_again(tmp_path):
    def check():
        forbid("seccomp")
        why = "this system does not allow tracing (seccomp: Operation not permitted)"
        assert cannot_trace() == why
        commits = [{"code": text, "build": f"cp code {tmp_path}/there"} for text in "1121"]
        with Node(tmp_path) as node:
            runs = [node.run(f"cat {tmp_path}/there", files, "sh build") for files in commits]
            kept = [node.run("true", files, "cp code $BIREME_PREFIX").builds for files in commits]
        assert [(ran.builds, ran.output) for ran in runs] == [
            (1, "1"),
            (0, "1"),
            (1, "2"),
            (1, "1"),
        ]
        assert (runs[0].traces.setup.gap, runs[0].traces.replicas.gap) == (why, why)
        assert kept == [1, 0, 1, 0]

    need_tracing()
    in_child(check)
