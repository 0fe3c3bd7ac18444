"""The shell command that repeats a bisect."""

import dataclasses
import shlex
from collections.abc import Sequence

from bireme_bisect.bisection.journal import Commits
from bireme_bisect.bisection.options import Options, flag
from bireme_bisect.git.command import without_credentials


def command_line(options: Options, commits: Commits | None, job_words: Sequence[str]) -> str:
    """The ends are given as hashes, since branches move. Budgets are left out: they get renewed."""
    options = dataclasses.replace(options, max_runs=None, max_time=None)
    if commits:
        old, new = tuple(commit[:12] for commit in commits.ends.old), commits.ends.new[:12]
        if options.fix:
            options = dataclasses.replace(options, broken=old[0], fixed=new)
        else:
            options = dataclasses.replace(options, good=old, bad=new)
    words = ["bireme", "bisect"]
    for field in dataclasses.fields(options):
        name, value = field.name, getattr(options, field.name)
        if value is True:
            words.append(flag(name))
        elif value is False and name == "share_nodes":
            words.append("--no-share-nodes")
        elif value is not None and value is not False:
            for item in value if isinstance(value, tuple) else (value,):
                words += [flag(name), str(item)]
    return without_credentials(shlex.join([*words, *job_words]))
