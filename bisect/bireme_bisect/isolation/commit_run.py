"""One run of a job at a given commit."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bireme_bisect.git.checkouts import CheckoutPool
from bireme_bisect.git.overlay import take_overlay
from bireme_bisect.git.repository import open_repository
from bireme_bisect.isolation.redirect import Redirect
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import places_of_env_files
from bireme_jobs.spec import JobSpec, workdirs
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.launch import Workspace
from bireme_launcher.store.entry import home
from bireme_launcher.store.private import private_folder


@contextmanager
def at_commit(
    job: JobSpec, revision: str, repo: str | None, workspace: Workspace, warn: Callable[[str], None]
) -> Iterator[tuple[JobSpec, Checkout, dict[str, str]]]:
    """The job aimed at a checkout of `revision`, that checkout, and the variables to inherit.

    The checkout is the caller's until the block ends.
    """
    folders = (os.getcwd(), *workdirs(job).values())
    repository = open_repository(repo or job.bisect.repo, folders, home())
    commit = repository.resolve(revision, "--commit")
    with tempfile.TemporaryDirectory(dir=private_folder(home() / "overlays")) as folder:
        pins, patches, private = job.bisect.pin, job.bisect.patch, places_of_env_files(job)
        overlay = take_overlay(
            repository, pins, os.getcwd(), Path(folder), home(), patches, private
        )
        plain = job.file is None and bool(job.words)
        redirect = Redirect(job, repository, overlay, os.environ, home(), workspace, plain=plain)
        pool = CheckoutPool(repository, overlay, home())
        with pool.lease() as lease:
            checkout = lease.move(commit)
            aimed, environ = redirect.apply(checkout.root)
            if lacking := redirect.lacking(checkout):
                place, whose = lacking[0], lacking[1] or "the job"
                raise InputError(
                    f"Commit {commit[:7]} has no folder {place}, {whose}'s workdir.",
                    "Choose a later commit, or list the folder under `bisect: {pin: [...]}`.",
                )
            for warning in (*overlay.warnings, *redirect.warnings, *pool.submodules.warnings):
                warn(warning)
            yield aimed, checkout, environ
