"""Where things lie in a run's folder."""

JOB = "job.json"
# For a run of a commit: the job before it was aimed at a checkout, and where that came from.
ORIGIN = "origin.json"
EVENTS = "events.jsonl"
RESULT = "result.json"
OUTPUT = "output"
# What the other nodes wrote after the last copy of a node that was then lost.
SET_ASIDE = "set-aside"
CONDENSED = "condensed.json"
VITALS = "vitals.json"
# Its controller deletes this file, and has each replica write its stacks to its log.
STACKS_WANTED = "stacks"
# Present while the run's own folder is on a remote cluster.
AWAY = "away.json"
SETUP_LOGS = "logs/setup"
SETUP_TRACES = "reports/setup/*.trace.jsonl"


def log(replica: str, attempt: int) -> str:
    return f"logs/{attempt}/{replica}.log"


def report(replica: str, attempt: int) -> str:
    """What `bireme_worker` appends for us: metrics, layers and warnings."""
    return f"reports/{attempt}/{replica}.jsonl"


def tests(replica: str, attempt: int) -> str:
    """What became of each test that a trial's replica ran."""
    return f"reports/{attempt}/{replica}.tests.jsonl"


def trace(replica: str, attempt: int) -> str:
    """The files that a trial's replica opened."""
    return f"reports/{attempt}/{replica}.trace.jsonl"


def setup_name(node: int, role: str = "") -> str:
    """The job's, or a role's own. Unlike any replica's name, whatever its role is called."""
    return f"{role}.setup@{node}".removeprefix(".")


def setup_parts(name: str) -> tuple[int, str]:
    """What `setup_name` was given."""
    role, _, node = name.rpartition("setup@")
    return int(node), role.removesuffix(".")


def setup_log(name: str) -> str:
    return f"{SETUP_LOGS}/{_setup_stem(name)}.log"


def setup_trace(name: str) -> str:
    return SETUP_TRACES.replace("*", _setup_stem(name))


def _setup_stem(name: str) -> str:
    node, role = setup_parts(name)
    return f"{role}.{node}".removeprefix(".")
