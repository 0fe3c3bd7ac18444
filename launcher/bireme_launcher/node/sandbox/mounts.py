"""A mount namespace in which some folders have a layer over them, or show another's files."""

import ctypes
import errno
import json
import os
import re
import socket
import stat
from typing import TypedDict

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


class Layer(TypedDict):
    folder: str
    # An earlier namespace's `upper`, to lie between the folder and this one's.
    middle: str | None
    upper: str
    # The kernel's own scratch folder, on the same disk as `upper`.
    work: str


class Plan(TypedDict):
    layers: list[Layer]
    # What to mount, and over what.
    binds: list[tuple[str, str]]


class Outcome(TypedDict):
    # The paths that are now covered.
    made: list[str]
    # Why another is not.
    problem: str | None


class Namespace:
    """A passing child makes it, and our descriptors keep it alive."""

    def __init__(self, plan: Plan) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                if (child := os.fork()) == 0:
                    try:
                        _make(plan, theirs)
                    finally:
                        os._exit(0)
            message, self._descriptors, _, _ = socket.recv_fds(ours, 1 << 20, 3)
        os.waitpid(child, 0)
        self.outcome: Outcome = {"made": [], "problem": "the system ended the attempt to mount"}
        if message:
            self.outcome = json.loads(message)

    @property
    def root(self) -> int | None:
        return self._descriptors[0] if self._descriptors else None

    def enter(self, cwd: str) -> None:
        """In a child, between fork and exec."""
        for descriptor in self._descriptors[1:]:
            _check(_libc.setns(descriptor, 0))
        os.chdir(cwd)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: str, kind: bytes | None, flags: int, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _check(_libc.mount(*paths, kind, ctypes.c_ulong(flags), os.fsencode(options)))


def _make(plan: Plan, parent: socket.socket) -> None:
    made: list[str] = []
    problem, descriptors = None, []
    try:
        kinds = _unshare()
    except OSError as error:
        why = "they are turned off" if error.errno == errno.ENOSPC else error.strerror
        problem = f"this system does not allow mount namespaces ({why})"
    else:
        problem = _mount_all(plan, made)
        if made:
            descriptors = [os.open("/", os.O_PATH)]
            descriptors += [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in kinds]
    outcome = Outcome(made=made, problem=problem)
    socket.send_fds(parent, [json.dumps(outcome).encode()], descriptors)


def _unshare() -> list[str]:
    """Returns the kinds of namespace that it took, in the order in which to enter them."""
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_MOUNTS | (_NEW_USERS if user else 0)))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    # None of our mounts reaches the host, but the host's still reach us, as an automounter's must.
    _mount("none", "/", None, _RECURSIVE | _SLAVE)
    return ["user", "mnt"] if user else ["mnt"]


def _mount_all(plan: Plan, made: list[str]) -> str | None:
    problem = None
    for layer in sorted(plan["layers"], key=lambda layer: layer["folder"]):
        folder = layer["folder"]
        try:
            if not any(folder.startswith(f"{outer}/") for outer in made):
                _lay(layer)
                made.append(folder)
        except OSError as error:
            problem = f"no layer can be mounted over {folder} ({error.strerror})"
    # All are opened first, since one bind may hide the source of the next.
    sources = {target: os.open(source, os.O_PATH) for source, target in plan["binds"]}
    for target, source in sorted(sources.items()):
        try:
            if os.path.exists(target) and os.path.isdir(target) == os.path.isdir(source):
                _mount(f"/proc/self/fd/{source}", target, None, _BIND | _RECURSIVE)
                made.append(target)
        except OSError as error:
            problem = f"the checkout cannot be mounted over {target} ({error.strerror})"
    return problem


def _lay(layer: Layer) -> None:
    folder = layer["folder"]
    if any(point.startswith(f"{folder}/") for point in _mount_points()):
        raise OSError(errno.EBUSY, "it would hide a disk that is mounted within")
    status = os.stat(folder)
    # A user namespace knows only our own ids, and cannot copy up a file that has others.
    if os.geteuid() and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        raise OSError(errno.EOVERFLOW, "it belongs to another user or group")
    for path in (layer["upper"], layer["work"]):
        os.makedirs(path, exist_ok=True)
    # The top folder shows the mode and the owner of the upper one.
    os.chmod(layer["upper"], stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
    with open("/proc/self/uid_map") as file:
        real_root = file.read().split() == ["0", "0", "4294967295"]
    if real_root:
        os.chown(layer["upper"], status.st_uid, status.st_gid)

    def spelled(path: str) -> str:
        """A comma or a colon in a name would end the option."""
        return f"/proc/self/fd/{os.open(path, os.O_PATH | os.O_DIRECTORY)}"

    lower = ":".join(spelled(path) for path in (layer["middle"], folder) if path)
    options = (
        f"lowerdir={lower},upperdir={spelled(layer['upper'])},workdir={spelled(layer['work'])}"
    )
    # Others cannot rename a folder of the lower layer. They get EXDEV, on which `mv` and pip copy.
    options += ",index=off,metacopy=off," + ("redirect_dir=on" if real_root else "userxattr")
    try:
        # Or unmounting would wait for the whole disk to be written out.
        _mount("overlay", folder, b"overlay", 0, f"{options},volatile")
    except OSError:
        _mount("overlay", folder, b"overlay", 0, options)


def _mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        points = [line.split(b" ")[4] for line in file]
    return [os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), p)) for p in points]
