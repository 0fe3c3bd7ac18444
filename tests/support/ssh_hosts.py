"""Test hosts that have an sshd, a bare Python and an ordinary user, but no Ray."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from support import ROOT, hosts
from support.cli import wait_until

WHEELS = ROOT / ".wheels"
USER = 4242
PYTHON = Path(sys._base_executable).resolve()


def why_not():
    if missing := [name for name in ("sshd", "tcsh", "strace") if not shutil.which(name)]:
        return f"needs {' and '.join(missing)}"
    return hosts.why_not() if WHEELS.exists() else f"needs {WHEELS}, which `make test` fills"


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


class AccountHost(hosts.Host):
    """It has its own users: root, and ada, whose home the test sees at `home`."""

    def add_users(self, home, shell="/bin/sh"):
        self.home, mount = home, self.world.mount
        home.mkdir(exist_ok=True)
        os.chown(home, USER, USER)
        (self.disk / "tmp").chmod(0o1777)
        (self.disk / "passwd").write_text(
            f"root:*:0:0::{mount}:/bin/sh\nsshd:*:101:65534::/run/sshd:/bin/false\n"
            f"ada:*:{USER}:{USER}::{mount}/ada:{shell}\n"
        )
        self.sh(
            f"mount --bind {mount}/passwd /etc/passwd; mount -t tmpfs -o mode=755 none /run;"
            f"mkdir /run/sshd {mount}/ada; mount --bind {home} {mount}/ada"
        )

    def open_up(self, folder):
        """Let ada reach a folder that lies in a private one, such as root's home."""
        if closed := [above for above in folder.parents if not above.stat().st_mode & 1]:
            held = self.world.mount / "held"
            self.sh(
                f"mkdir -p {held}; mount --bind {folder} {held};"
                f"mount -t tmpfs -o mode=755 none {closed[-1]};"
                f"mkdir -p {folder}; mount --bind {held} {folder}; umount {held}"
            )


class Server(AccountHost):
    def set_up(self, home, shell, port, user_key):
        self.port, mount = port, self.world.mount
        self.add_users(home, shell)
        self.sh(f"mkdir {mount}/wheels; mount --bind {WHEELS} {mount}/wheels")
        self.open_up(Path(sys.base_prefix).resolve())
        # As on Debian, it has neither pip nor ensurepip.
        stdlib = Path(sysconfig.get_path("stdlib")).resolve()
        for folder in filter(Path.exists, (stdlib / "ensurepip", stdlib / "site-packages")):
            self.sh(f"mount -t tmpfs -o mode=755 none {folder}")
        (self.disk / "bin").mkdir()
        (self.disk / "bin" / "python3").symlink_to(PYTHON)
        (home / ".pip").mkdir(exist_ok=True)
        (home / ".pip" / "pip.conf").write_text(
            f"[global]\nno-index = true\nfind-links = {mount}/wheels\nuser = true\n"
        )
        for name in (".bashrc", ".tcshrc"):
            (home / name).write_text("echo Welcome; echo -n 'no end of line'\n")
        self.key = make_key(self.disk / "host_key")
        (self.disk / "authorized").write_text(user_key)
        (self.disk / "sshd_config").write_text(
            f"Port {port}\nHostKey {mount}/host_key\nAuthorizedKeysFile {mount}/authorized\n"
            f"StrictModes no\nAllowTcpForwarding {'yes' if self.number == 1 else 'no'}\n"
            f"SetEnv PATH={mount}/bin:/usr/bin:/bin TMPDIR={mount}/tmp\n"
        )

    def start_sshd(self):
        """`connections` gets each address that anything under it connects to."""
        mount = self.world.mount
        log = self.disk / "sshd.log"
        log.write_text("")
        self.sh(
            f"strace -f --seccomp-bpf -qq -e trace=connect -e signal=none -o {mount}/connections "
            f"{shutil.which('sshd')} -D -f {mount}/sshd_config -E {mount}/sshd.log "
            ">/dev/null 2>&1 &"
        )
        wait_until(lambda: "Server listening" in log.read_text(), what="sshd")

    def adas(self):
        """Her processes, from pid to command line."""

        def hers(pid):
            try:
                return f"Uid:\t{USER}\t" in Path(f"/proc/{pid}/status").read_text()
            except OSError:
                return False

        return {pid: line for pid, line in self.processes().items() if hers(pid)}


class SshWorld(hosts.World):
    """A laptop whose ssh knows a, b and c. It reaches c through a, and b and c share a home."""

    def start(self):
        self.hosts = [*(Server(self, number) for number in (1, 2, 3)), AccountHost(self, 4)]
        *self.nodes, self.laptop = self.hosts
        homes, ssh = self.folder.parent, self.laptop.disk / ".ssh"
        self.laptop.add_users(homes / "unused")
        ssh.mkdir()
        key = make_key(ssh / "id_ed25519")
        a, b, c = self.nodes
        a.set_up(homes / "own", "/bin/bash", 22, key)
        b.set_up(homes / "shared", shutil.which("tcsh"), 2222, key)
        c.set_up(homes / "shared", "/bin/sh", 22, key)
        for node in self.nodes:
            node.start_sshd()
        (ssh / "known_hosts").write_text(
            f"{a.address} {a.key}[{b.address}]:2222 {b.key}{c.address} {c.key}"
        )
        (ssh / "config").write_text(
            f"Host a also-a\n HostName {a.address}\n RequestTTY force\n"
            f"Host b\n HostName {b.address}\n Port 2222\n RemoteCommand tmux attach\n"
            f"Host c\n HostName {c.address}\n ProxyJump a\n"
            f"Host stranger\n HostName {a.address}\n HostKeyAlias stranger\n"
            f"Host behind-stranger\n HostName {c.address}\n ProxyJump stranger\n"
            f"Host closed\n HostName {a.address}\n Port 2223\n"
            "Host *\n User ada\n"
        )
        self.laptop.sh(f"ip route add unreachable {c.address}")
        # The token must come from what `up` stored.
        self.laptop.env = {"HOME": str(self.mount), "TMPDIR": f"{self.mount}/tmp"}
