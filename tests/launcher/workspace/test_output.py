"""One output folder from several nodes' copies. The ends are the real ones, in one process."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bireme_jobs.errors import NodeLost
from bireme_launcher.protocol.calls import Endpoint, in_thread
from bireme_launcher.protocol.files import PIECE, ListChanges, ReadFiles
from bireme_launcher.store.files import make_room, remove
from bireme_launcher.workspace import transfer, tree
from bireme_launcher.workspace.files import Files
from bireme_launcher.workspace.output import CopiedOutput


class Node(Endpoint):
    def __init__(self, root):
        self.output, self.open, self.before = root / "output", set(), {}
        self.output.mkdir(parents=True)
        self._files = Files(root, lambda: [str(self.output / name) for name in self.open])

    def submit(self, call):
        def answer():
            self.before.pop(type(call), lambda: None)()
            return self._files.ask(call)

        return in_thread(answer)

    def write(self, name, text):
        make_room(self.output / name)
        (self.output / name).write_text(text)


class Job:
    def __init__(self, top):
        self.nodes = {number: Node(top / str(number)) for number in range(3)}
        self.home, self.shared = top / "home/output", CopiedOutput(top / "home")
        self.home.mkdir(parents=True)

    def gather(self):
        return self.shared.gather(self.nodes, together=True)

    def exchange(self):
        assert not self.gather().errors
        assert not self.shared.spread(self.nodes)


def texts(folder):
    found = tree.scan(folder).items()
    return {path: (folder / path).read_text() for path, item in found if item.kind == "file"}


def lose():
    raise NodeLost("gone")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_links_modes_times_and_empty_folders_survive(job, tmp_path):
    there = job.nodes[1].output
    job.nodes[1].write("step-1/数 据\n", "weights")
    (there / "step-1/数 据\n").chmod(0o510)
    (there / "empty").mkdir(mode=0o750)
    (tmp_path / "elsewhere").write_text("only on this node")
    links = {"latest": "step-1", "absolute": there / "step-1", "dangling": "/no/such"}
    for name, target in {**links, "outside": tmp_path / "elsewhere"}.items():
        (there / name).symlink_to(target)
    os.mkfifo(there / "pipe")
    job.exchange()
    for folder in (job.home, job.nodes[2].output):
        assert [os.readlink(folder / name) for name in links] == ["step-1", "step-1", "/no/such"]
        assert not (folder / "outside").is_symlink()
        assert tree.scan(folder) == tree.scan(there)


def test_a_file_that_is_still_open_keeps_its_last_finished_form(job):
    job.nodes[0].write("model", "whole")
    job.gather()
    job.nodes[0].open.add("model")
    job.nodes[0].write("model", "ha")
    job.exchange()
    assert texts(job.home) == texts(job.nodes[1].output) == {"model": "whole"}
    assert texts(job.nodes[0].output) == {"model": "ha"}


def test_a_checkpoint_that_is_rotated_away_under_the_copy_still_arrives(job):
    job.nodes[0].write("step-1/model", "one")
    job.nodes[0].before[ReadFiles] = lambda: shutil.rmtree(job.nodes[0].output / "step-1")
    job.gather()
    assert texts(job.home) == {"step-1/model": "one"}
    job.gather()
    assert tree.scan(job.home) == {}


def test_a_file_that_is_rewritten_under_the_copy_is_never_taken_torn(job):
    job.nodes[0].write("model", "old")
    job.nodes[0].before[ReadFiles] = lambda: (job.nodes[0].output / "model").write_text("new")
    job.gather()
    assert texts(job.home) == {}
    job.gather()
    assert texts(job.home) == {"model": "new"}


def test_no_marker_is_taken_without_the_shard_of_a_node_that_is_lost(job, tmp_path):
    job.nodes[1].write("shard-1", "late")
    job.nodes[0].write("latest", "200")
    job.nodes[1].before[ReadFiles] = lose
    assert job.gather().errors.keys() == {1}
    assert texts(job.home) == {}
    assert [job.shared.depends_on({0: job.nodes[0]}, [n]) for n in (1, 2)] == [True, False]
    assert not job.shared.set_aside({0: job.nodes[0]}, "3")
    assert texts(tmp_path / "home/set-aside/3") == {"latest": "200"}


@pytest.mark.parametrize(
    ("copied", "latest", "depends"),
    [
        ({}, {0: "model.pt"}, False),
        ({2: "config.json"}, {0: "model.pt", 1: "model.pt"}, False),
        ({2: "10/table2.bin"}, {0: "20/table0.bin"}, True),
        ({}, {0: "20/table0.bin", 1: "20/table1.bin"}, True),
        ({}, {0: "20/__0_0.distcp"}, True),
    ],
)
def test_a_first_checkpoint_is_known_to_be_sharded_by_its_files(job, copied, latest, depends):
    for files in (copied, latest):
        job.gather()
        for node, path in files.items():
            job.nodes[node].write(path, "")
    assert job.shared.depends_on({n: job.nodes[n] for n in (0, 1)}, [2]) is depends


def test_no_marker_is_taken_without_a_shard_that_was_written_between_two_answers(job):
    def checkpoint():
        job.nodes[1].ask(ListChanges("output"))  # so it has answered before this
        job.nodes[1].write("shard-1", "200")
        job.nodes[0].write("latest", "200")

    job.nodes[0].before[ListChanges] = checkpoint
    job.gather()
    assert texts(job.home) == {"latest": "200", "shard-1": "200"}


@pytest.mark.parametrize("order", [(0, 2), (2, 0)])
def test_of_one_name_the_first_node_keeps_it_and_a_later_write_replaces_it(job, order):
    for node in order:
        job.nodes[node].write("same", str(node))
        clashes = job.gather().clashes
    assert (clashes, texts(job.home)) == (("same",), {"same": "0", "node-2/same": "2"})
    job.exchange()
    job.nodes[2].write("same", "next")
    assert (job.gather().clashes, texts(job.home)["same"]) == ((), "next")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 2),
            st.sampled_from(["write", "delete", "link"]),
            st.sampled_from(["a", "a/b", "a/b/c", "d", "d/e"]),
        ),
        max_size=8,
    )
)
def test_nodes_that_take_turns_see_what_one_shared_folder_would_hold(turns):
    def shape(folder):
        return {p: (item.kind, item.target) for p, item in tree.scan(folder).items()}, texts(folder)

    with tempfile.TemporaryDirectory() as top:
        job, plain = Job(Path(top)), Node(Path(top, "plain"))
        for number, (node, what, path) in enumerate(turns):
            for it in (job.nodes[node], plain):
                for above in reversed(Path(path).parents[:-1]):
                    if (it.output / above).is_symlink():
                        (it.output / above).unlink()
                if what == "delete":
                    remove(it.output / path)
                elif what == "write":
                    it.write(path, str(number))
                else:
                    make_room(it.output / path)
                    (it.output / path).symlink_to("d")
            job.exchange()
            for folder in (job.home, *(node.output for node in job.nodes.values())):
                assert shape(folder) == shape(plain.output)


def test_shards_that_are_overwritten_in_place_are_not_mixed(job):
    for step in "12":
        job.gather()
        for node in (0, 1):
            job.nodes[node].write(f"shard{node}.pt", step)
    job.nodes[1].open.add("shard1.pt")
    job.gather()
    assert texts(job.home) == {"shard0.pt": "1", "shard1.pt": "1"}
    job.nodes[1].open.clear()
    job.gather()
    assert texts(job.home) == {"shard0.pt": "2", "shard1.pt": "2"}


def test_no_version_of_a_name_that_two_nodes_use_is_lost(job):
    for turn in "12":
        for node in (0, 1):
            job.nodes[node].write("rates", f"{node} in turn {turn}")
        job.exchange()
    kept = {"rates": "0 in turn 2", "node-1/rates": "1 in turn 2", "node-1/rates.1": "1 in turn 1"}
    assert texts(job.home) == kept


def test_what_cannot_be_set_aside_is_an_error(job):
    job.nodes[0].write("latest", "200")
    job.nodes[0].before[ReadFiles] = lose
    assert job.shared.set_aside(job.nodes, "0").keys() == {0}


def test_a_copy_that_broke_off_goes_on_where_it_was(job, tmp_path):
    content, asked = os.urandom(4 * PIECE), []
    (job.nodes[0].output / "model").write_bytes(content)

    class Flaky(Endpoint):
        def submit(self, call):
            if isinstance(call, ReadFiles):
                asked.append(call.spans[0][1] // PIECE)
                if asked == [0, 1, 2]:
                    return in_thread(lose)
            return job.nodes[0].submit(call)

    with pytest.raises(NodeLost):
        transfer.copy(Flaky(), Files(tmp_path / "home"), "output")
    assert tree.scan(job.home) == {}
    transfer.copy(Flaky(), Files(tmp_path / "home"), "output")
    assert (asked, (job.home / "model").read_bytes()) == ([0, 1, 2, 3, 2, 3], content)
