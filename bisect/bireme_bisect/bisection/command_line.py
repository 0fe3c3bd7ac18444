"""The shell command that repeats a bisect."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from bireme_bisect.bisection.options import Options
from bireme_bisect.git.command import without_credentials
from bireme_bisect.git.history import Ends
from bireme_jobs.options import option_words


def command_line(options: Options, ends: Ends | None, job_words: Sequence[str]) -> str:
    """The ends are given as hashes, since branches move. Budgets are left out: they get renewed."""
    options = replace(options, max_runs=None, max_time=None)
    if ends and options.fix:
        options = replace(options, broken=ends.old[0][:12], fixed=ends.new[:12])
    elif ends and options.walks_back:
        options = replace(options, bad=ends.new[:12])
    elif ends:
        options = replace(options, good=tuple(end[:12] for end in ends.old), bad=ends.new[:12])
    return without_credentials(shlex.join(["bireme", "bisect", *option_words(options), *job_words]))
