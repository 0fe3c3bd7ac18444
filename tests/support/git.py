"""Running git, whatever the caller's variables and settings are."""

import os
import subprocess


def git(folder, *words, stdin=None, author="Test"):
    who = {"NAME": author, "EMAIL": "test@example.com"}
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    env |= {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in who.items()}
    done = subprocess.run(
        ["git", "-c", "protocol.file.allow=always", "-c", "commit.gpgsign=false", *words],
        cwd=folder,
        env=env,
        input=stdin,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    return os.fsdecode(done.stdout).strip()
