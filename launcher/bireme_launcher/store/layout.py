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


def setup_trace(node: int | str) -> str:
    return f"reports/setup/{node}.trace.jsonl"


def setup_name(node: int) -> str:
    """Unlike any replica's name, whatever its role is called."""
    return f"setup@{node}"


def setup_log(node: int) -> str:
    return f"logs/setup/{node}.log"


def setup_node(name: str) -> int:
    return int(name.rpartition("@")[2])
