"""Launch trainer/pserver jobs on Ray, name the root cause of a failure, and bisect it.

>>> import bireme
>>> result = bireme.run(bireme.load("job.yaml", set={"env.BATCH": 128}))
>>> result.state, result.metrics["loss"]
('succeeded', 0.12)
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bireme.bisecting import bisect as bisect
    from bireme.bisecting import resume_bisect as resume_bisect
    from bireme.inspecting import stacks as stacks
    from bireme.reporting import Report as Report
    from bireme.reporting import report as report
    from bireme.running import load as load
    from bireme.running import plan as plan
    from bireme.running import resume_run as resume_run
    from bireme.running import run as run
    from bireme.stack_groups import Stack as Stack
    from bireme.stack_groups import StackGroup as StackGroup
    from bireme.stack_groups import Stacks as Stacks
    from bireme.stored import Listed as Listed
    from bireme.stored import delete as delete
    from bireme.stored import list_stored as list_stored
    from bireme.stored import status as status
    from bireme.stored import stop as stop
    from bireme.sweeping import resume_sweep as resume_sweep
    from bireme.sweeping import sweep as sweep
    from bireme_bisect.bisection.narrowed import Hunk as Hunk
    from bireme_bisect.bisection.narrowed import Narrowing as Narrowing
    from bireme_bisect.bisection.narrowed import Package as Package
    from bireme_bisect.bisection.result import BisectResult as BisectResult
    from bireme_bisect.bisection.result import Culprit as Culprit
    from bireme_bisect.bisection.result import OtherFailure as OtherFailure
    from bireme_bisect.bisection.result import Point as Point
    from bireme_bisect.bisection.result import Revert as Revert
    from bireme_bisect.bisection.result import Run as Run
    from bireme_bisect.check import Check as Check
    from bireme_bisect.git.details import CommitDetails as CommitDetails
    from bireme_bisect.sweep.result import Cell as Cell
    from bireme_bisect.sweep.result import Finding as Finding
    from bireme_bisect.sweep.result import Separation as Separation
    from bireme_bisect.sweep.result import SweepProgress as SweepProgress
    from bireme_bisect.sweep.result import SweepResult as SweepResult
    from bireme_bisect.sweep.result import SweepRun as SweepRun
    from bireme_jobs.errors import BiremeError as BiremeError
    from bireme_jobs.errors import ClusterError as ClusterError
    from bireme_jobs.errors import InputError as InputError
    from bireme_jobs.errors import InternalError as InternalError
    from bireme_jobs.failures.diagnose import diagnose as diagnose
    from bireme_jobs.failures.model import Diagnosis as Diagnosis
    from bireme_jobs.failures.model import Failure as Failure
    from bireme_jobs.plan import Amounts as Amounts
    from bireme_jobs.plan import Bundle as Bundle
    from bireme_jobs.plan import Plan as Plan
    from bireme_jobs.plan import ReplicaPlan as ReplicaPlan
    from bireme_jobs.spec import BisectDefaults as BisectDefaults
    from bireme_jobs.spec import Expectation as Expectation
    from bireme_jobs.spec import FailurePattern as FailurePattern
    from bireme_jobs.spec import JobSpec as JobSpec
    from bireme_jobs.spec import Resources as Resources
    from bireme_jobs.spec import Role as Role
    from bireme_jobs.spec import Setup as Setup
    from bireme_launcher.result import Attempt as Attempt
    from bireme_launcher.result import GpuUse as GpuUse
    from bireme_launcher.result import Host as Host
    from bireme_launcher.result import Layer as Layer
    from bireme_launcher.result import PserverWait as PserverWait
    from bireme_launcher.result import ReplicaResult as ReplicaResult
    from bireme_launcher.result import RunResult as RunResult
    from bireme_launcher.result import TableShard as TableShard

# Each is imported at its first use, so that a command loads only what it needs.
_MODULES = {
    "bireme.bisecting": "bisect resume_bisect",
    "bireme.inspecting": "stacks",
    "bireme.reporting": "Report report",
    "bireme.running": "load plan resume_run run",
    "bireme.stack_groups": "Stack StackGroup Stacks",
    "bireme.stored": "Listed delete list_stored status stop",
    "bireme.sweeping": "resume_sweep sweep",
    "bireme_bisect.bisection.narrowed": "Hunk Narrowing Package",
    "bireme_bisect.bisection.result": "BisectResult Culprit OtherFailure Point Revert Run",
    "bireme_bisect.check": "Check",
    "bireme_bisect.git.details": "CommitDetails",
    "bireme_bisect.sweep.result": "Cell Finding Separation SweepProgress SweepResult SweepRun",
    "bireme_jobs.errors": "BiremeError ClusterError InputError InternalError",
    "bireme_jobs.failures.diagnose": "diagnose",
    "bireme_jobs.failures.model": "Diagnosis Failure",
    "bireme_jobs.plan": "Amounts Bundle Plan ReplicaPlan",
    "bireme_jobs.spec": "BisectDefaults Expectation FailurePattern JobSpec Resources Role Setup",
    "bireme_launcher.result": (
        "Attempt GpuUse Host Layer PserverWait ReplicaResult RunResult TableShard"
    ),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("bireme")
    if name not in _HOMES:
        raise AttributeError(f"module 'bireme' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
