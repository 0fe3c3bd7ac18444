"""Two sets of packages. The job runs in the user's own folder, in a virtualenv of ours."""

import os
from collections.abc import Collection, Mapping, Sequence

from bireme_bisect.check import Check
from bireme_bisect.packages.installer import Installer, InstallError
from bireme_bisect.packages.pins import Environments, Pins
from bireme_bisect.packages.requires import Requirements
from bireme_bisect.packages.virtualenv import Virtualenv
from bireme_bisect.spaces.pair import PairSpace
from bireme_bisect.spaces.space import Choice, Untestable
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_jobs.bisect_defaults import PACKAGES
from bireme_jobs.jobfile.env_file import with_env_files
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import listing
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.store.entry import Entry


class EnvironmentSpace(PairSpace):
    def __init__(
        self, job: JobSpec, environments: Environments, entry: Entry, *, timed: bool
    ) -> None:
        super().__init__(PACKAGES, "good-env", "bad-env")
        self._job, self._folder = with_env_files(job, os.environ), entry.path / "environments"
        self.environments = environments
        self.installer = Installer(environments.python, environments.index, timed=timed)
        self.requirements = Requirements(entry.path / "packages.json", environments)
        self._slots: dict[TrialSlot, Virtualenv] = {}

    def trial(self, choice: Choice, slot: TrialSlot) -> TrialSpec:
        sides = self.environments
        return self.with_pins(sides.bad if choice.at == self.new_end else sides.good, slot)

    def with_pins(self, pins: Pins, slot: TrialSlot) -> TrialSpec:
        if slot not in self._slots:
            path = self._folder / str(slot.number)
            self._slots[slot] = Virtualenv(path, self.environments, self.installer)
            slot.resources.callback(self._slots[slot].close)
        own = self._slots[slot]
        try:
            own.move(pins, slot.stop)
        except InstallError as error:
            raise Untestable(f"its packages do not install: {error.message}") from None
        self.requirements.note(own.path, pins)
        return TrialSpec(own.aim(self._job), None, own.variables(os.environ), Sandbox())

    def verify(self, slot: TrialSlot) -> None:
        if names := self._slots[slot].altered():
            raise Untestable(f"the job itself installed another {listing(names[:3])}")

    def advice(self, *, swapped: bool) -> str:
        if swapped:
            return "Swap --good-env and --bad-env."
        if self.environments.gaps:
            return "The cause may be among what could not be searched, as the checks say."
        return (
            "Check that the job runs the `python` on its PATH, and installs no packages of its "
            "own. Otherwise the cause lies outside these packages."
        )

    def checks(
        self, culprits: Mapping[str, Sequence[str]], read: Collection[str] | None
    ) -> list[Check]:
        if gaps := self.environments.gaps:
            return [Check("packages", "unchecked", gap) for gap in gaps]
        return [Check("packages", "ok", "Every package of both environments was installed.")]
