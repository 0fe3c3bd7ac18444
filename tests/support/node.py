"""A node's real agent and reaper, driven without a cluster, so that a run takes milliseconds."""

import ctypes
import hashlib
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

from bireme_jobs.plan import Amounts, Bundle, Grant
from bireme_jobs.spec import JOB_ITSELF, JobSpec, Role, Setup
from bireme_launcher.client.abilities import cannot_mount, cannot_trace
from bireme_launcher.client.gather import gather
from bireme_launcher.cluster.local.backend import LocalBackend
from bireme_launcher.node import reaper
from bireme_launcher.node.agent import Agent
from bireme_launcher.protocol import node as calls
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.cluster import LOOPBACK
from bireme_launcher.protocol.launch import Caller, ProcessAttributes
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.store import events, layout
from bireme_launcher.store.trace import Traces, read_traces

NOBODY = 65534
TRACED = Sandbox(trace_setup=True, trace_replicas=True)
_runs = itertools.count()


@dataclass
class Ran:
    output: str
    builds: int
    faults: list
    traces: Traces


class Node(LocalBackend):
    """One slot of a bisect: an agent, and a checkout. Those in one `top` share a cache."""

    def __init__(self, top, slot=0):
        super().__init__()
        self.top, self.root = top, top / "checkouts" / str(slot) / "project"
        self.root.mkdir(parents=True)
        self._agent, self._files = Agent((), LOOPBACK, "", None), {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._agent.ask(calls.Close())

    def caller(self, environ):
        return Caller(dict(environ), ProcessAttributes.of(os.getpid()), str(self.top / "cache"))

    def check_out(self, files):
        """As git does, it touches only the files that differ."""
        for name in self._files.keys() - files.keys():
            (self.root / name).unlink()
        for name, text in files.items():
            if self._files.get(name) != text:
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                (self.root / name).write_text(text)
                (self.root / name).chmod(0o755)
        self._files = dict(files)

    def run(self, command, files=None, setup=None, sandbox=TRACED, replicas=1):
        self.check_out(self._files if files is None else files)
        tokens = {n: hashlib.sha256(text.encode()).hexdigest() for n, text in self._files.items()}
        setup = Setup(setup) if isinstance(setup, str) else setup
        job = JobSpec("job", {"t": Role(command, replicas)}, str(self.root), setup=setup)
        checkout = Checkout(str(self.root), "commit", "project", tokens)
        spec = gather(job, checkout, os.environ, self, sandbox=sandbox).spec
        folder, ask, self._heard = self.top / "runs" / str(next(_runs)), self._agent.ask, []
        ask(calls.Begin(spec, str(folder), [0]))
        ask(calls.Prepare({JOB_ITSELF: ()}, None))
        ready = self._await(events.Prepared)[0].ready
        builds = len(self._all(events.Exited))
        if ready:
            bundle = Bundle(tuple(("t", n) for n in range(replicas)), Amounts())
            grant = Grant(LOOPBACK, None, (), (0,) * replicas, 1)
            ask(calls.Start(job, [bundle], [grant], 0, [f"t.{n}" for n in range(replicas)]))
            self._await(events.Exited, builds + replicas)
        ask(calls.Sweep())
        self._await(events.Swept)
        ask(calls.End())
        log = folder / (layout.log("t.0", 0) if ready else layout.setup_log(layout.setup_name(0)))
        output = log.read_text().strip() if log.exists() else ""
        faults = [fault.message for fault in self._all(events.Fault)]
        return Ran(output, builds, faults, read_traces(str(folder)))

    def _all(self, kind):
        return [event for event in self._heard if isinstance(event, kind)]

    def _await(self, kind, count=1):
        while len(self._all(kind)) < count:
            self._heard += self._agent.ask(calls.Poll(5)).events
        return self._all(kind)


def need_tracing():
    if why := cannot_trace():
        pytest.skip(why)


def need_mounts(folder):
    need_tracing()
    if why := cannot_mount(folder):
        pytest.skip(why)


def in_child(action):
    """Call it in a fork, which it may change for good."""
    with tempfile.TemporaryFile() as answer:
        if (child := os.fork()) == 0:
            outcome = None
            try:
                cannot_trace.cache_clear()
                action()
            except pytest.skip.Exception as skipped:
                outcome = ("skip", skipped.msg)
            except BaseException:
                outcome = ("fail", traceback.format_exc())
            finally:
                pickle.dump(outcome, answer)
                answer.flush()
                os._exit(0)
        os.waitpid(child, 0)
        answer.seek(0)
        if outcome := pickle.load(answer):
            getattr(pytest, outcome[0])(outcome[1])


def as_nobody(action):
    """Call `action(folder)` as a user with no privilege, in a folder of theirs."""
    if os.geteuid():
        pytest.skip("needs root, to act as a second user")
    they = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "capture_output": True}
    check = f"import sys; open({reaper.__file__!r}); assert sys.version_info >= (3, 11)"
    for python in (sys.executable, "/usr/bin/python3"):
        if not subprocess.run(
            ["/bin/sh", "-c", '"$0" -I -c "$1"', python, check], **they
        ).returncode:
            break
    else:
        pytest.skip("other users cannot run this Python, or cannot read this project")
    folder = Path(tempfile.mkdtemp()).resolve()
    os.chown(folder, NOBODY, NOBODY)

    def change_user():
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, which the change took away
        sys.executable = python
        os.environ.update(PATH="/usr/bin:/bin", HOME=str(folder))
        action(folder)

    try:
        in_child(change_user)
    finally:
        shutil.rmtree(folder)
