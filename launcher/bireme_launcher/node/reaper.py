"""The parent of a node's replicas. It is run by path, with nothing of ours importable.

It is a subreaper, so even a grandchild that calls setsid stays in its tree, and it kills that
tree when its standard input closes (the actor died) or its lease runs out (the node is cut off).
Commands come on standard input and events leave on standard output, one JSON object a line.
Only a sandbox, or a request for stacks, makes it load more of ours.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bireme_launcher.node.sandbox.mounts import Namespace
    from bireme_launcher.node.sandbox.tracer import Tracer

PR_SET_CHILD_SUBREAPER = 36
PIECE = 1 << 20
MASK = b"***"
FILTERS = b"tee cat sed grep awk gawk mawk ts tr cut tail gzip zstd".split()
# How programs end when they are told to, and when the reader of their output has been.
STOPPED = (0, 15, 130, 141, 143, 241, -signal.SIGTERM, -signal.SIGPIPE)
# A replica that cannot start for one of these is not to blame.
EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)


class Masker:
    """Replaces secrets in a stream, also where one is cut in two by a read."""

    def __init__(self, secrets: list[bytes]) -> None:
        self.secrets = sorted(secrets, key=len, reverse=True)
        self.held = b""

    def feed(self, data: bytes) -> bytes:
        data = self.held + data
        for secret in self.secrets:
            data = data.replace(secret, MASK)
        keep = max((self._begun(data, secret) for secret in self.secrets), default=0)
        self.held = data[len(data) - keep :]
        return data[: len(data) - keep]

    @staticmethod
    def _begun(data: bytes, secret: bytes) -> int:
        at = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
        while at >= 0 and not secret.startswith(data[at:]):
            at = data.find(secret[:1], at + 1)
        return len(data) - at if at >= 0 else 0


class Child:
    """A process group and the pipe that its output comes through.

    A pipe, not the log itself: `echo x > /dev/stderr` would empty a file, and secrets are masked.
    """

    def __init__(self, name: str, log: str, secrets: list[bytes]) -> None:
        self.name = name
        self.log = os.open(log, os.O_WRONLY | os.O_CREAT, 0o666)
        self.size = os.lseek(self.log, 0, os.SEEK_END)
        self.masker = Masker(secrets)
        self.splices = not secrets
        self.pid = self.pipe = -1
        self.widened = self.stopping = self.broken = False
        # Its processes at the time when it was told to stop.
        self.family: list[int] = []
        self.ending: dict[str, Any] | None = None
        # How one of them failed, after our signal had ended the wrapper above it.
        self.orphan_status: int | None = None
        self.tracer: Tracer | None = None

    def pump(self) -> int:
        """Move one piece to the log. Returns its size: 0 at the end, -1 if none is ready."""
        try:
            count = self._move()
        except BlockingIOError:
            return -1
        # Only for those who fill it: wide pipes count against a limit for each user.
        if count >= 65536 and not self.widened:
            self.widened = True
            with contextlib.suppress(OSError):
                fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, PIECE)
        return count

    def _move(self) -> int:
        if not self.splices:
            data = os.read(self.pipe, PIECE)
            self.write(self.masker.feed(data))
            return len(data)
        # A splice locks its pipe while it writes, so by way of another the replica can go on.
        count = left = os.splice(self.pipe, relay()[1], PIECE, flags=os.SPLICE_F_NONBLOCK)
        try:
            while left:
                moved = os.splice(relay()[0], self.log, left)
                self.size, left = self.size + moved, left - moved
        except OSError:
            self.splices = False  # a write tells an unwilling file system from a full one
            self.write(os.read(relay()[0], left))
        return count

    def write(self, data: bytes) -> None:
        try:
            while data and not self.broken:
                count = os.write(self.log, data)
                self.size += count
                data = data[count:]
        except OSError as error:
            self.broken = True
            tell("unwritable", name=self.name, reason=error.strerror)

    def drain(self) -> None:
        # Bounded, because a grandchild may go on writing.
        moved = 0
        while self.pipe >= 0 and moved < 2 * PIECE and (count := self.pump()) > 0:
            moved += count

    def signal(self, number: int) -> None:
        """Its process group, and those of its family that have left it, as under `timeout`."""
        # A `tee` ends with its input. Without it, a handler's first print would kill its save.
        spared = set(filter(_is_filter, self.family)) if number == signal.SIGTERM else set()
        with contextlib.suppress(OSError):
            if not spared:
                os.killpg(self.pid, number)
        for pid in set(self.family) - spared:
            with contextlib.suppress(OSError):
                if spared or os.getpgid(pid) != self.pid:
                    os.kill(pid, number)

    def lingers(self) -> bool:
        """Whether to hold back the news of its exit."""
        assert self.ending
        # A shell dies of SIGTERM at once, while the trainer below it may still be saving.
        self.family = [pid for pid in self.family if _lives(pid)]
        # Its last words may still be on their way through a `tee`.
        patience = 0.3 if self.ending["status"] else 1.0
        writing = self.pipe >= 0 and not self.stopping
        return bool(self.family) or (writing and time.time() < self.ending["time"] + patience)


@functools.cache
def relay() -> tuple[int, int]:
    ends = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, PIECE)
    return ends


@functools.cache
def find_our_package() -> None:
    """Last in the path, so that nothing beside it can hide the standard library."""
    sys.path.append(os.path.abspath(f"{__file__}/../../.."))


def _state(pid: int) -> bytes:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0]
    return b"Z"


def _lives(pid: int) -> bool:
    return _state(pid) != b"Z"


def _is_filter(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
        return file.read().strip() in FILTERS and os.readlink(f"/proc/{pid}/fd/0")[:5] == "pipe:"
    return False


def tell(event: str, **fields: object) -> None:
    line = json.dumps({"event": event, "time": time.time(), **fields}).encode() + b"\n"
    with contextlib.suppress(BrokenPipeError):
        while line:
            line = line[os.write(1, line) :]


def processes() -> Iterator[tuple[int, int, int, int]]:
    """Each process's id, parent, session and resident bytes."""
    page = resource.getpagesize()
    for name in os.listdir("/proc"):
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                yield int(name), int(fields[1]), int(fields[3]), int(fields[21]) * page


def families(
    leaders: list[int], known: dict[int, list[int]] | None = None
) -> dict[int, dict[int, int]]:
    """For each leader: itself, its session and their descendants, with their resident bytes.

    `known` has members whose parents may have died since.
    """
    below = {leader: list((known or {}).get(leader, ())) for leader in leaders}
    sizes = {}
    for pid, parent, session, size in processes():
        sizes[pid] = size
        below.setdefault(parent, []).append(pid)
        below.setdefault(session, []).append(pid)
    found: dict[int, dict[int, int]] = {}
    for leader in leaders:
        family, queue = found.setdefault(leader, {}), [leader]
        while queue:
            if (pid := queue.pop()) not in family:
                family[pid] = sizes.get(pid, 0)
                queue += below.get(pid, [])
    return found


class Reaper:
    def __init__(self) -> None:
        self.running: dict[str, Child] = {}
        self.pipes: dict[int, Child] = {}
        self.children: list[Child] = []
        self.poller = select.poll()
        self.lease_ends = float("inf")
        self.namespace: Namespace | None = None

    def mount(self, command: dict[str, Any]) -> None:
        """For the children that are started from now on."""
        if self.namespace:
            self.namespace.close()
        self.namespace, plan = None, command["plan"]
        if plan["layers"] or plan["binds"]:
            find_our_package()
            from bireme_launcher.node.sandbox.mounts import Namespace

            self.namespace = Namespace(plan)
        tell("mounted", outcome=self.namespace and self.namespace.outcome)

    def trace(self, name: str, order: Any) -> "Tracer":
        find_our_package()
        from bireme_launcher.node.sandbox.tracer import Tracer

        root = self.namespace.root if self.namespace else None
        return Tracer(order, root, lambda reason: tell("unwritable", name=name, reason=reason))

    def before_exec(self, child: Child, cwd: str) -> Callable[[], None] | None:
        """None where there is nothing to do, since that allows a quicker fork."""

        def enter_sandbox() -> None:
            if self.namespace:
                self.namespace.enter(cwd)
            if child.tracer:
                child.tracer.attach()

        return enter_sandbox if self.namespace or child.tracer else None

    def start(self, command: dict[str, Any]) -> None:
        name, argv = command["name"], command["argv"]
        try:
            with contextlib.ExitStack() as spare:  # ending the replicas takes a few too
                for _ in range(8):
                    spare.callback(os.close, os.dup(0))
            child = Child(name, command["log"], [os.fsencode(s) for s in command["secrets"]])
            child.tracer = self.trace(name, command["trace"]) if command["trace"] else None
            child.pipe, writer = os.pipe()
        except OSError as error:
            tell("unstarted", name=name, errno=error.errno, reason=error.strerror)
            tell("exited", name=name, status=126, peak=0)
            return
        self.children.append(child)
        os.set_blocking(child.pipe, False)
        self.pipes[child.pipe] = child
        self.poller.register(child.pipe, select.POLLIN)
        try:
            process = subprocess.Popen(
                argv,
                cwd=command["cwd"],
                env=command["env"],
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                start_new_session=True,
                preexec_fn=self.before_exec(child, command["cwd"]),
            )
        except (OSError, ValueError) as error:
            # The words and the status that a shell would give.
            missing = isinstance(error, FileNotFoundError) and error.filename == argv[0]
            reason = "command not found" if missing else str(error)
            if isinstance(error, OSError) and error.errno in EXHAUSTED:
                tell("unstarted", name=name, errno=error.errno, reason=error.strerror)
            child.write(os.fsencode(f"bireme: {argv[0]}: {reason}\n"))
            tell("exited", name=name, status=127 if missing else 126, peak=0)
        else:
            process.returncode = 0  # we do the reaping
            child.pid = process.pid
            self.running[name] = child
            tell("started", name=name, pid=child.pid)
        finally:
            os.close(writer)

    def chosen(self, command: dict[str, Any]) -> list[Child]:
        names = set(self.running if command["names"] is None else command["names"])
        return [child for name, child in self.running.items() if name in names]

    def stop(self, command: dict[str, Any]) -> None:
        """With no signal, they are only marked as stopping."""
        self.reap()
        chosen = self.chosen(command)
        trees = families([child.pid for child in chosen]) if command["signal"] else {}
        for child in chosen:
            if child.ending is None and not child.stopping:
                child.drain()
                tell("stopping", name=child.name, size=child.size)
            child.stopping = True
        # Only now, so that no replica's reaction to another's end is taken for its own failure.
        for child in chosen if command["signal"] else ():
            child.family = list({*child.family, *trees[child.pid]})
            tell("family", pid=child.pid, members=child.family)
            child.signal(command["signal"])
            child.signal(signal.SIGCONT)

    def dump(self, command: dict[str, Any]) -> None:
        find_our_package()
        from bireme_launcher.node.stack_dumps import dump

        # Renewals of the lease wait behind this command.
        number, deadline = command["signal"], time.monotonic() + 5
        trees = families([child.pid for child in self.running.values()])
        for child in self.chosen(command):
            child.drain()
            frozen = any(_state(pid) == b"T" for pid in trees[child.pid])
            tell("dumping", name=child.name, size=child.size, frozen=frozen)
            for pid in trees[child.pid]:
                with contextlib.suppress(OSError):
                    dump(pid, number, deadline, child.drain)

    def clear(self, command: dict[str, Any]) -> None:
        """End what is left of a replica that has exited."""
        gone = [child for child in self.children if child.name == command["name"]]
        pids, deadline = command["pids"], time.monotonic() + 10
        while (pids := list(filter(_lives, pids))) and time.monotonic() < deadline:
            for pid in pids:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.002)
        self.release(gone)

    def echo(self, command: dict[str, Any]) -> None:
        tell("echo", pid=os.getpid())

    def lease(self, command: dict[str, Any]) -> None:
        self.lease_ends = time.monotonic() + command["seconds"]

    def sweep(self, command: dict[str, Any] | None = None) -> None:
        """Kill everything below us."""
        me, deadline = os.getpid(), time.monotonic() + 10
        # A process stuck in a driver cannot die, and must not hold the run for ever.
        while self.reap() and time.monotonic() < deadline:
            for pid in families([me])[me].keys() - {me}:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.002)
        self.release(self.children)
        for name, child in self.running.items():
            tell("exited", name=name, **child.ending or {"status": -signal.SIGKILL, "peak": 0})
        self.running = {}
        tell("swept")

    def release(self, children: list[Child]) -> None:
        for child in children:
            child.drain()
            self.close(child)
            os.close(child.log)
            if child.tracer:
                child.tracer.close()
        self.children = [child for child in self.children if child not in children]

    def close(self, child: Child) -> None:
        if child.pipe >= 0:
            child.write(child.masker.held)
            self.poller.unregister(child.pipe)
            del self.pipes[child.pipe]
            os.close(child.pipe)
            child.pipe = -1

    def reap(self) -> bool:
        """Report those who ended. Returns whether any process is left below us."""
        left = True
        by_pid = {child.pid: child for child in self.running.values()}
        try:
            while (found := os.wait4(-1, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(found[1])
                if status not in STOPPED:
                    for above in (c for c in by_pid.values() if found[0] in c.family):
                        above.orphan_status = above.orphan_status or status
                if child := by_pid.get(found[0]):
                    peak = found[2].ru_maxrss * 1024
                    child.ending = {"status": status, "peak": peak, "time": time.time()}
        except ChildProcessError:
            left = False
        for child in by_pid.values():
            if child.ending:
                child.drain()
                if child.pipe >= 0 and child.pump() == 0:
                    self.close(child)
                if not child.lingers():
                    del self.running[child.name]
                    if child.orphan_status and child.ending["status"] == -signal.SIGTERM:
                        child.ending["status"] = child.orphan_status
                    tell("exited", name=child.name, **child.ending)
        return left

    def serve(self) -> None:
        wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        self.poller.register(0, select.POLLIN)
        self.poller.register(wake, select.POLLIN)
        pending = b""
        while time.monotonic() < self.lease_ends:
            lingering = any(child.ending for child in self.running.values())
            ready = {descriptor for descriptor, _ in self.poller.poll(20 if lingering else 1000)}
            for descriptor in ready & self.pipes.keys():
                if self.pipes[descriptor].pump() == 0:
                    self.close(self.pipes[descriptor])
            if wake in ready:
                os.read(wake, 4096)
            if wake in ready or lingering:
                self.reap()
            if 0 in ready:
                if not (data := os.read(0, PIECE)):
                    return
                *lines, pending = (pending + data).split(b"\n")
                for command in map(json.loads, lines):
                    getattr(self, command["op"])(command)


def behave_like_a_shell(attributes: dict[str, Any]) -> None:
    """Undo what a Ray worker hands down, since our children inherit it from us."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    os.umask(attributes["umask"])
    with contextlib.suppress(OSError):  # lowering it takes a privilege
        os.setpriority(os.PRIO_PROCESS, 0, attributes["nice"])
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write(attributes["oom_score_adj"])
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, attributes["cores"])
    for limit, soft in attributes["limits"]:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))


def main() -> None:
    # Ray kills a worker's direct children and its process group first, so fork and leave both.
    if os.fork():
        os._exit(0)
    os.setsid()
    behave_like_a_shell(json.loads(sys.argv[1]))
    adopt_orphans = ctypes.CDLL(None).prctl
    adopt_orphans(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    reaper = Reaper()
    try:
        # The parent only stands by, to inherit the tree and end it if the child is killed.
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            adopt_orphans(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            reaper.serve()
    except Exception:
        import traceback

        tell("crashed", traceback=traceback.format_exc())
    finally:
        # Quietly: these deaths are not the job's own, and must not be reported as if they were.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        reaper.sweep()


if __name__ == "__main__":
    main()
