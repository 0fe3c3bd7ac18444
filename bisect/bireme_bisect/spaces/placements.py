"""A job with all its layers on the CPU, and with them where it puts them."""

import dataclasses
import os
from collections.abc import Mapping

from bireme_bisect.spaces.pair import PairSpace
from bireme_bisect.spaces.space import Choice
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_jobs.bisect_defaults import PLACEMENT
from bireme_jobs.jobfile.env_file import with_env_files
from bireme_jobs.spec import JobSpec
from bireme_launcher.protocol.sandbox import Sandbox

Placements = Mapping[str, Mapping[str, str]]
"""Each role's rules, in their order."""

ALL_ON_CPU = {"*": "cpu"}


class PlacementSpace(PairSpace):
    def __init__(self, job: JobSpec) -> None:
        super().__init__(PLACEMENT, "all-cpu", "as-given")
        self.job = with_env_files(job, os.environ)

    def trial(self, choice: Choice, slot: TrialSlot) -> TrialSpec:
        everywhere = dict.fromkeys(self.job.roles, ALL_ON_CPU)
        return self.with_placements({} if choice.at == self.new_end else everywhere)

    def with_placements(self, placements: Placements) -> TrialSpec:
        roles = {
            name: dataclasses.replace(role, placement=placements.get(name, role.placement))
            for name, role in self.job.roles.items()
        }
        return TrialSpec(dataclasses.replace(self.job, roles=roles), sandbox=Sandbox())

    def advice(self, *, swapped: bool) -> str:
        return (
            "Give the job the GPUs and the `placement` with which it fails, and check that its "
            "script calls bireme_worker.place. Otherwise the cause is not where the layers are."
        )
