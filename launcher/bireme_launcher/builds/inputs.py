"""What a build depends on, and so which runs may share one."""

import dataclasses
import functools
import glob
import os
from collections.abc import Mapping
from pathlib import Path

from bireme_jobs.plain import to_plain
from bireme_jobs.spec import JobSpec, Setup, setups, workdirs
from bireme_launcher.builds.heuristics import named_paths, variables_read
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.launch import BuildSpec, Folder, digest
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.workspace import folders


def build_spec(
    job: JobSpec,
    owner: str,
    checkout: Checkout | None,
    place: tuple[Folder, str],
    environ: Mapping[str, str] | None,
    sandbox: Sandbox | None,
) -> tuple[BuildSpec, list[str]]:
    """That of one of the job's `setups`, and the globs that match nothing.

    `place` is its working folder, within a folder. `environ` is what it inherits, if known.
    """
    setup, (folder, inner) = setups(job)[owner], place
    workdir = workdirs(job)[owner]
    if checkout is None:
        project = [workdir]
        inputs, unmatched = _in_folder(folder.path, inner, setup.inputs)
    else:
        within = inner if folder.path == checkout.root else None
        project = [checkout.project, within or workdir]
        files, unmatched = _in_checkout(checkout.files, within, setup.inputs)
        held, missed = ({}, unmatched) if within else _held_still(folder.path, inner, setup.inputs)
        unmatched = [pattern for pattern in unmatched if pattern in missed]
        inputs = {"/": digest(files, held)}
    # How long it may take, and where, does not change what it makes.
    what = to_plain(dataclasses.replace(setup, timeout=None, share=False, incremental=None))
    if owner:
        resources = job.roles[owner].resources
        setup = dataclasses.replace(setup, resources=resources)
        what = [what, owner, bool(resources.gpus), resources.gpu_type]
    if len(setups(job)) > 1:
        # What it installed outside our folders may have been written over by the others.
        what = [what, list(setups(job))]
    roles = [job.roles[owner]] if owner else [r for r in job.roles.values() if not r.setup]
    texts = [str(part) for role in roles for part in (role.command, role.env)]
    uses_cache = any("BIREME_CACHE" in text for text in [*texts, str(job.env)])
    around = _surroundings(job, setup, checkout, environ) if environ is not None else None
    recipe = digest(project, what, around)
    for_setup = sandbox and dataclasses.replace(sandbox, trace_replicas=False, trace_lookups=False)
    if for_setup and for_setup != Sandbox():
        recipe = digest(recipe, to_plain(for_setup))
    runs = digest(str([*texts, job.env]).replace(checkout.root if checkout else "\0", ""))
    return BuildSpec(setup, recipe, inputs, uses_cache, runs), unmatched


def _surroundings(
    job: JobSpec, setup: Setup, checkout: Checkout | None, environ: Mapping[str, str]
) -> object:
    """The inherited variables and outside files that the build plainly depends on."""
    names = variables_read(setup, environ) - {*job.secrets, "PWD"}
    # Every checkout has its own spelling of a path that led into the user's tree.
    root = checkout.root if checkout else "\0"
    values = {name: environ.get(name, "").replace(root, "") for name in names - setup.env.keys()}
    outside = [path for path in named_paths(setup, environ) if not path.startswith(root)]
    return values, _outside_files(tuple(outside))


@functools.cache
def _outside_files(paths: tuple[str, ...]) -> dict[str, str]:
    return folders.describe(Path("/"), paths, quick=True)


def forget() -> None:
    """Files outside the checkout are read once for each launcher: what the runs of a bisect write
    there is no reason to build again."""
    _held_still.cache_clear()
    _outside_files.cache_clear()


def _in_folder(
    folder: str, inner: str, globs: tuple[str, ...] | None
) -> tuple[dict[str, str], list[str]]:
    """Globs are relative to `inner`. With none, all of `folder` counts: a build may read `..`."""
    if globs is None:
        return folders.describe(Path(folder), folders.listed(Path(folder)), quick=True), []
    root = Path(folder, inner)
    everything = folders.listed(root)
    paths, unmatched = set(), []
    for pattern in globs:
        found = set(folders.patterns([pattern]).match_files(everything))
        # What is named outright counts even if git ignores it, or it lies outside.
        for path in glob.glob(pattern, root_dir=root, recursive=True):
            inside = folders.listed(root / path) if (root / path).is_dir() else []
            found |= {os.path.normpath(os.path.join(path, name)) for name in inside or ["."]}
        paths |= found
        unmatched += [] if found else [pattern]
    paths = {os.path.normpath(os.path.join(inner, path)) for path in paths}
    return folders.describe(Path(folder), paths, quick=True), unmatched


_held_still = functools.cache(_in_folder)


def _in_checkout(
    files: Mapping[str, str], within: str | None, globs: tuple[str, ...] | None
) -> tuple[dict[str, str], list[str]]:
    if globs is None:
        return dict(files), []
    paths, unmatched = set(), []
    for pattern in globs:
        # From the top or from the working folder: too many inputs cost a build, too few the truth.
        forms = {os.path.normpath(os.path.join(base, pattern)) for base in (".", within or ".")}
        found = set(folders.patterns("*" if f == "." else f for f in forms).match_files(files))
        paths |= found
        unmatched += [] if found else [pattern]
    return {path: files[path] for path in paths}, unmatched
