"""The options of a bisect. Those that a job file can hold are declared in `BisectDefaults`.

Every command imports this, so it stays light.
"""

import re
from dataclasses import dataclass

from bireme_jobs.bisect_defaults import BisectDefaults
from bireme_jobs.options import COST, JOB, RANGE, VERDICT, option, options_of

DEFAULT_CONFIDENCE = 0.95
DEFAULT_MAX_RUNS = 2000

_UNTIMED = re.compile(
    r"loss(es)?|acc|accuracy|auc|auroc|err|errors?|memory|perplexity|ppl|precision|recall|f1|bleu"
    r"|rewards?|sizes?|bytes"
)
_TIMED = re.compile(
    r"(run|wall|cpu|gpu|up)?tim(e|es|ing|ings|er)|wall|(wall)?clock|elapsed|took|durations?|eta"
    r"|latency|latencies|lat|delay|lag|wait|stall|pause|overhead|cycles|ticks"
    r"|[mnuµμ]?(s|secs?)|(milli|micro|nano)?seconds?|millis|micros|nanos|mins|minutes?|h|hrs?|hours?"
    r"|rate|per|speed|speedup|slowdown|throughput|bandwidth|bw|freq|frequency|[kmg]?hz"
    r"|([fiqrst]|[kmgt]?(b|flo|o)|io)ps"
)
_BETWEEN_WORDS = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def _words(name: str) -> list[str]:
    words = _BETWEEN_WORDS.split(name)
    # The one known word that has a digit in it.
    words += re.findall(r"(?<![A-Za-z])f1(?!\d)|(?<![A-Z])F1(?!\d)", name)
    return [word.lower() for word in words]


@dataclass(frozen=True)
class Options(BisectDefaults):
    share_nodes: bool | None = option(
        None,
        "switch",
        COST,
        "Let runs share a node. Default: yes, unless --metric may measure time.",
    )
    ask: bool = option(False, "switch", VERDICT, "Show each run, and ask you for its verdict.")
    good_env: str | None = option(
        None, "path", RANGE, "To find a package: a pip freeze, or a virtualenv, that works.", "PATH"
    )
    bad_env: str | None = option(None, "path", RANGE, "One that fails.", "PATH")

    @property
    def fix(self) -> bool:
        return self.fixed is not None

    @property
    def of_commits(self) -> bool:
        return not (self.over or self.bad_env)

    @property
    def walks_back(self) -> bool:
        """Whether the bisect has to find its own good commit."""
        return self.bad is not None and not self.good

    @property
    def metric_name(self) -> str | None:
        return self.metric and self.metric.partition("=")[0]

    @property
    def timed(self) -> bool:
        """Whether the metric may measure time. It may, unless its name says otherwise."""
        if not self.metric_name:
            return False
        words = _words(self.metric_name)
        return any(map(_TIMED.fullmatch, words)) or not any(map(_UNTIMED.fullmatch, words))

    @property
    def exclusive(self) -> bool:
        if self.share_nodes is not None:
            return not self.share_nodes
        return self.timed

    @property
    def mode(self) -> str:
        if self.metric:
            return "metric"
        if self.deterministic:
            return "deterministic"
        return "trust-failures" if self.trust_failures else "default"


@dataclass(frozen=True)
class JobFlags:
    """Changes to the job. They are stored as part of the job, not as options."""

    setup: str | None = option(
        None, "text", JOB, "Builds each commit. If it fails, the commit is skipped.", "CMD"
    )
    inputs: tuple[str, ...] = option(
        (), "text", COST, "Reuse a build while these files are unchanged.", "GLOB"
    )
    timeout: float | None = option(
        None, "duration", JOB, "A run that takes longer has hung.", "TIME"
    )
    replicas: int | None = option(None, "count", JOB, "Copies of the command to run.", "N")
    framework: str | None = option(
        None, "text", JOB, "Give the command this framework's variables, such as torch.", "NAME"
    )
    cpus: float | None = option(None, "number", JOB, "CPUs for each copy of the command.", "N")
    gpus: float | None = option(None, "number", JOB, "GPUs for each copy of the command.", "N")
    incremental: bool | None = option(None, "switch", COST, "Build on top of the last build.")
    share_build: bool = option(False, "switch", COST, "Build on one node and copy to the others.")


OPTIONS = options_of(Options, JobFlags)
RESUME_OPTIONS = [declared for declared in OPTIONS.values() if declared.resume]


def flag(name: str) -> str:
    return OPTIONS[name].flag
