"""A thread of the reaper that records the files which one child and its descendants open.

The reaper is their ancestor, so it may read their memory, and it outlives them all.
"""

import contextlib
import ctypes
import errno
import json
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypedDict

from bireme_launcher.node.sandbox import seccomp
from bireme_launcher.node.sandbox.observer import Observer, Rules
from bireme_launcher.node.sandbox.view import View

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR = -100, 0x100, 0x200
# For each path of a call: which argument is the folder that it starts from, and which is the path.
_PATHS: dict[str, Sequence[tuple[int | None, int]]] = {
    name: paths
    for names, paths in (
        ("open creat execve mkdir unlink rmdir truncate chmod", [(None, 0)]),
        ("openat openat2 execveat mkdirat unlinkat fchmodat fchmodat2 utimensat", [(0, 1)]),
        ("stat lstat access", [(None, 0)]),
        ("newfstatat faccessat faccessat2 statx", [(0, 1)]),
        ("rename link", [(None, 0), (None, 1)]),
        ("renameat renameat2 linkat", [(0, 1), (2, 3)]),
        ("symlink", [(None, 1)]),
        ("symlinkat", [(1, 2)]),
        ("chroot pivot_root", []),
    )
    for name in names.split()
}
# The caller has died, or its call is about to fail for the same reason.
_NO_LOSS = (errno.ESRCH, errno.ENOENT, errno.EFAULT)


class Order(TypedDict):
    file: str
    rules: Rules
    # False if the command needs a setuid program, and is better left untraced than broken.
    may_restrict: bool
    lookups: bool


class Tracer:
    def __init__(self, order: Order, root: int | None, unwritable: Callable[[str], None]) -> None:
        """`root` is that of the child's mounts, if they are not ours."""
        self._file = os.open(order["file"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._root = os.open("/", os.O_PATH) if root is None else os.dup(root)
        self._may_restrict, self._unwritable = order["may_restrict"], unwritable
        self._observer = Observer(View(self._root), order["rules"], self._emit)
        self._restricted = False
        self._filter: seccomp.Filter | None = None
        try:
            self._filter = seccomp.working_filter(order["lookups"])
        except seccomp.Unavailable as why:
            self._observer.note("gap", str(why))
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Already now: the child's exec is the first call that waits for us.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def attach(self) -> None:
        """In the child, between fork and exec. It takes no lock that another thread may hold."""
        if self._filter is None:
            return
        try:
            listener, restricted = self._filter.install(may_restrict=self._may_restrict)
        except seccomp.Unavailable as why:
            self._theirs.send(str(why).encode())
        except OSError as error:
            self._theirs.send(seccomp.explain(error).encode())
        else:
            socket.send_fds(self._theirs, [bytes([restricted])], [listener])
            os.close(listener)

    def close(self) -> None:
        """Once the processes are gone: without us, their calls would fail."""
        self._theirs.shutdown(socket.SHUT_RDWR)
        self._theirs.close()
        self._thread.join(1)  # it may be stuck on a dead file server

    def _emit(self, kind: str, text: str) -> None:
        line = f'["{kind}",{json.dumps(text)}]\n'.encode()
        try:
            while line and self._file >= 0:
                line = line[os.write(self._file, line) :]
        except OSError as error:
            os.close(self._file)
            self._file = -1
            self._unwritable(str(error.strerror))

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        descriptors: list[int] = []
        try:
            message, descriptors, _, _ = socket.recv_fds(self._ours, 1024, 1)
            if descriptors and self._filter:
                self._restricted = message == b"\1"
                self._observer.note("begun", "")
                self._serve(seccomp.Listener(descriptors[0], self._filter.names))
            elif message:
                self._observer.note("gap", message.decode())
        except Exception:
            # Every call would now fail, and the job be blamed. As it is, the node counts as lost.
            os.kill(os.getpid(), signal.SIGKILL)
        finally:
            self._ours.close()
            for descriptor in {*descriptors, self._root, self._file} - {-1}:
                os.close(descriptor)

    def _serve(self, listener: seccomp.Listener) -> None:
        poller = select.poll()
        poller.register(listener.descriptor, select.POLLIN)
        poller.register(self._ours, select.POLLIN)
        waiting = [(listener.descriptor, select.POLLIN)]
        while (ready := poller.poll()) == waiting or ready == [(waiting[0][0], select.POLLERR)]:
            if ready != waiting or (call := listener.receive()) is None:
                continue
            allowed, loss = True, None
            try:
                allowed = self._observe(listener, call)
            except Exception as error:
                loss = _describe_loss(call, error)
            answered = listener.answer(call, 0 if allowed else errno.EROFS)
            # A dying process hides its memory too, but its call is never made.
            if loss and answered:
                self._observer.note("gap", loss)

    def _observe(self, listener: seccomp.Listener, call: seccomp.Call) -> bool:
        _, thread, name, arguments = call
        paths = []
        for start, position in _PATHS[name]:
            if not arguments[position]:  # it works on a file that is open already
                return True
            path = listener.text(thread, arguments[position])
            if not path and name != "execveat":
                return True
            if not path.startswith("/"):
                folder = _AT_FDCWD if start is None else ctypes.c_int(arguments[start]).value
                link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
                base = os.readlink(f"/proc/{thread}/{link}")
                if not base.startswith("/"):
                    return True
                path = f"{base.rstrip('/')}/{path}" if path else base
            paths.append(path)
        if name in seccomp.LOOKUPS:
            self._observer.look_up(paths[0])
            return True
        if name == "openat2":
            flags = int.from_bytes(listener.memory(thread, arguments[2], 8), sys.byteorder)
            return self._observer.open(paths[0], flags)
        return self._judge(name, paths, arguments)

    def _judge(self, name: str, paths: list[str], arguments: list[int]) -> bool:
        observer = self._observer
        match name:
            case "openat" | "open":
                return observer.open(paths[0], arguments[2 if name == "openat" else 1])
            case "creat":
                return observer.open(paths[0], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            case "execve" | "execveat":
                observer.execute(paths[0], restricted=self._restricted)
            case "mkdir" | "mkdirat" | "symlink" | "symlinkat":
                return observer.create(paths[0])
            case "link" | "linkat":
                observer.read(paths[0])
                return observer.create(paths[1])
            case "rename" | "renameat" | "renameat2":
                return observer.rename(*paths)
            case "unlink" | "rmdir":
                return observer.delete(paths[0], folder=name == "rmdir")
            case "unlinkat":
                return observer.delete(paths[0], folder=bool(arguments[2] & _AT_REMOVEDIR))
            case "truncate" | "chmod" | "fchmodat":
                return observer.change(paths[0])
            case "fchmodat2" | "utimensat":
                return observer.change(paths[0], follow=not arguments[3] & _AT_SYMLINK_NOFOLLOW)
            case _:
                observer.note("gap", "a process ran in a container of its own")
        return True


def _describe_loss(call: seccomp.Call, error: Exception) -> str | None:
    if isinstance(error, OSError) and error.errno in _NO_LOSS:
        return None
    program = "a process"
    with contextlib.suppress(OSError), open(f"/proc/{call.thread}/comm", "rb") as file:
        program = os.fsdecode(file.read().strip())
    why = error.strerror if isinstance(error, OSError) else repr(error)
    return f"what {program} opened could not be seen ({why})"
