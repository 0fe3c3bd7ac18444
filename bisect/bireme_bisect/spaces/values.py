"""The values of one key of the job, each run in the user's own folder."""

import os
from collections.abc import Collection

from bireme_bisect.search import Line
from bireme_bisect.spaces.over import parse_over, with_values
from bireme_bisect.spaces.space import Choice, Description, SearchSpace, Untestable
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import with_env_files
from bireme_jobs.spec import JobSpec, setups
from bireme_launcher.protocol.sandbox import Sandbox


class ValueSpace(SearchSpace):
    """`KEY=LOW..HIGH` or `KEY=V1,V2,...`. A range is never listed, however wide."""

    order: Line

    def __init__(self, job: JobSpec, over: str) -> None:
        self._job = with_env_files(job, os.environ)
        self._key, self._values = self.key, values = parse_over(over)
        # `len` overflows on a wide range.
        count = abs(values.stop - values.start) if isinstance(values, range) else len(values)
        if count < 2:
            raise InputError(
                f"--over: {over} has only one value.", "Give a good one first and a bad one last."
            )
        self.order = Line(count)
        self.old_ends, self.new_end = (self.name(-1),), self.name(self.order.new_end)
        checked = (*self.old_ends, self.new_end) if isinstance(values, range) else values
        jobs = [self._job_at(value) for value in checked]
        for each in jobs:  # the key may name other files, whose faults are no value's failure
            with_env_files(each, os.environ)
        self._one_build = all(setups(job) == setups(jobs[0]) for job in jobs)

    def name(self, point: int) -> str:
        return str(self._values[point + 1])

    def point(self, name: str) -> int:
        values = self._values
        return (values.index(int(name)) if isinstance(values, range) else values.index(name)) - 1

    def trial(self, choice: Choice, slot: TrialSlot) -> TrialSpec:
        try:
            return TrialSpec(self._job_at(choice.at), sandbox=Sandbox())
        except InputError as error:
            raise Untestable(error.message) from None

    def describe(self, name: str) -> Description:
        return Description(value=name, previous=self.name(self.point(name) - 1))

    def _job_at(self, value: str) -> JobSpec:
        return with_values(self._job, {self._key: value})

    def ready(self, built: Collection[int]) -> set[int] | None:
        return None if self._one_build else set(built)
