"""Setting a trial up in a checkout, and reading from its trace what it really used."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from bireme_bisect.git.history import Commits
from bireme_bisect.git.paths import inside
from bireme_bisect.git.products import is_binary, is_build_folder
from bireme_bisect.isolation.environment import as_text
from bireme_bisect.isolation.foreign_code import Commit, ForeignCode, same_content
from bireme_bisect.isolation.local_files import LocalFiles
from bireme_bisect.isolation.missing import LACKS, ignored_and_missing
from bireme_bisect.isolation.redirect import Redirect
from bireme_bisect.isolation.seen import Amendments, Seen, Tracing
from bireme_bisect.isolation.virtualenvs import environments, installer_in
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import places_of_env_files
from bireme_jobs.spec import JOB_ITSELF, BisectDefaults, JobSpec, setups, workdirs
from bireme_launcher.client.abilities import cannot_mount, cannot_trace
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.result import RunResult
from bireme_launcher.store.entry import home
from bireme_launcher.store.trace import Traces, read_traces

INSTALL_ELSEWHERE = (
    "Install with `pip install --target $BIREME_PREFIX .` and run the command with "
    "`PYTHONPATH=$BIREME_PREFIX:$PYTHONPATH`. If the environment is disposable, add --no-sandbox."
)

# So many paths in each entry go into the journal.
_MOST_NOTED = 20
# The most that a witness is lent by copying.
_MOST_FILES, _MOST_BYTES = 5000, 256 << 20


class Isolator:
    def __init__(
        self, job: JobSpec, commits: Commits, redirect: Redirect, options: BisectDefaults
    ) -> None:
        sandbox, self.patched = options.sandbox, bool(options.patch)
        self._job, self._redirect = job, redirect
        self.repository, self._overlay = commits.repository, commits.overlay
        self.shares_disk = redirect.shares_disk
        steps = [(name, as_text(role.command)) for name, role in job.roles.items()]
        steps += [(owner, as_text(setup.command)) for owner, setup in setups(job).items()]
        commands, folders = [command for _, command in steps], workdirs(job)
        self._held_still = {folders[o] for o, within in redirect.subfolders.items() if not within}
        # Why runs are not traced.
        self.off = "--no-sandbox was given" if sandbox is False else None
        if sandbox is None and os.geteuid() and any(re.search(r"\bsudo\b", c) for c in commands):
            self.off = "the job uses sudo, which does not work in the sandbox"
        kept = (*redirect.kept, *places_of_env_files(job))
        self.local = LocalFiles(self.repository, self._overlay, kept)
        self._lendable: dict[str, bool] = {}
        self._installer = installer_in(commands) if self.shares_disk and not self.off else None
        self._named = [
            os.path.join(folders[owner], os.path.expanduser(word))
            for owner, command in steps
            for word in re.findall(r"[^\s'\"=:;,()<>|&`]+", command)
            if "/" in word
        ]
        programs = {*map(os.path.realpath, os.environ.get("PATH", "").split(":"))}
        self._foreign = ForeignCode(
            self.local,
            lambda: self._tracked,
            self._is_the_jobs,
            programs,
            commits.ends.old[0],
            visible=self.shares_disk,
        )
        if self._installer and self.environments and (why := cannot_mount(home())):
            active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
            raise InputError(
                f"`{self._installer}` would install each commit into your own "
                f"{f'virtualenv, {active}' if active else 'Python'}, and leave it so. "
                f"Runs cannot have a private layer over it here: {why}.",
                INSTALL_ELSEWHERE,
            )

    @functools.cached_property
    def environments(self) -> tuple[str, ...]:
        if self.off or not self.shares_disk:
            return ()
        paths = [*self._named, *map(self.local.path, self.local.entries)]
        ours = filter(None, (self.local.tree, str(home().resolve())))
        return environments(paths, os.environ, ours, installs=bool(self._installer))

    @functools.cached_property
    def _guarded(self) -> tuple[str, ...]:
        """The user's environments, .git, and the folders that untracked links lead out to."""
        links = (os.path.join(self._overlay.folder, path) for path in self._overlay.files)
        out = (link for link in links if os.path.islink(link) and os.readlink(link).startswith("/"))
        folders = (self.repository.common_dir, *filter(os.path.isdir, out))
        return (*self.environments, *map(os.path.realpath, folders)) if self.shares_disk else ()

    @functools.cached_property
    def head(self) -> str | None:
        """The commit at which the user's tree stands."""
        return self.repository.find("HEAD") if self.local.tree else None

    @functools.cached_property
    def _tracked(self) -> frozenset[str]:
        listed = self.repository.git.ask("ls-files", "-z", "--recurse-submodules") or ""
        return frozenset(listed.split("\0")).difference(self._overlay.files)

    def _is_the_jobs(self, path: str) -> bool:
        """A script that the user wrote for the bisect may well be a copy of one in the project."""
        folder = os.path.dirname(path)
        beside = (os.path.dirname(os.path.normpath(named)) for named in self._named)
        scripts = folder in beside or folder in self._held_still
        return scripts or inside(path, os.path.dirname(__file__))

    def can_lend(self, entry: str) -> bool:
        if entry not in self._lendable:
            self._lendable[entry] = self._is_lendable(entry)
        return self._lendable[entry]

    def _is_lendable(self, entry: str) -> bool:
        """A link would let a run write to the user's files, unless the sandbox prevents it."""
        # Further up, the checkouts share their folders.
        if entry.startswith("../../") or not os.path.exists(self.local.path(entry)):
            return False
        if self.local.small(entry) is not None:
            return True
        return self.shares_disk and not self.off and not cannot_trace()

    @functools.cached_property
    def spare(self) -> frozenset[str]:
        """The entries that a witness gets although no run has asked for them."""
        local, lent, files, size = self.local, set(), 0, 0
        for entry in sorted(local.entries, key=lambda entry: (entry.count("/"), entry)):
            path = local.path(entry)
            rebuilt = setups(self._job) and (is_build_folder(path) or is_binary(path))
            if rebuilt or local.is_environment(entry) or not self.can_lend(entry):
                continue
            copied = local.small(entry) or {}
            files += len(copied) or 1
            size += sum(os.path.getsize(local.path(name)) for name in copied)
            if files > _MOST_FILES or size > _MOST_BYTES:
                break
            lent.add(entry)
        return frozenset(lent)

    def amend(
        self, checkout: Checkout, environ: Mapping[str, str], given: Amendments, tracing: Tracing
    ) -> tuple[Checkout, Mapping[str, str], Sandbox]:
        root = Path(checkout.root)
        placed = self.local.place(given.supplied, root, checkout.files)
        for path in given.edits:
            if path in checkout.files and os.path.isfile(self.local.path(path)):
                placed.files[path] = self.local.token(path)
                self.local.copy(path, root)
        if placed.files:
            checkout = dataclasses.replace(checkout, files={**checkout.files, **placed.files})
        if self.off:
            return checkout, environ, Sandbox()
        layered = {*given.layered, *filter(os.path.isdir, placed.linked)}
        layered.update(self.environments if self._installer else ())
        tree = self.local.tree
        led = tree and any(inside(outside, tree) for outside, _ in given.leads)
        if led and not any(inside(kept, tree) for kept in self._redirect.kept):
            # Or a job that builds there would leave other commits' products in the user's tree.
            layered = {tree, *(folder for folder in layered if not inside(folder, tree))}
        protected = (*self._guarded, *placed.linked)
        if tree and self.shares_disk and not given.writes_tree:
            protected += (tree,)
        sandbox = Sandbox(
            trace_setup=True,
            trace_replicas=tracing != "nothing",
            trace_lookups=tracing == "lookups",
            protected=protected,
            layered=tuple(sorted(layered)),
            binds=given.leads,
        )
        return checkout, self._redirect.leading(environ, given.leads), sandbox

    def observe(self, checkout: Checkout, given: Amendments, result: RunResult) -> Seen:
        """Called while the checkout is as the run left it."""
        traces, local = read_traces(result.folder), self.local
        parts = [traces.setup] if setups(self._job) else []
        # A failed setup starts no replica.
        parts += [traces.replicas] if any(replica.started for replica in result.replicas) else []
        gap = self.off or next((part.gap for part in parts if part.gap), None)
        read, written = self.inside_reads(traces), traces.setup.written | traces.replicas.written
        missing = (traces.setup.missing | traces.replicas.missing) - written
        wanted, lacks = set[str](), None
        if result.failure and LACKS.search(result.failure.message):
            within = self._redirect.subfolders.get(result.failure.role or JOB_ITSELF)
            workdir = os.path.join(checkout.root, within or ".")
            wanted = local.named_in(result.failure.message, checkout.root, workdir)
            lacks = ignored_and_missing(result.failure.message, missing, checkout)
        made = self._users(written)
        if gap and self.shares_disk:
            left = (e for e in local.entries if os.path.lexists(f"{checkout.root}/{e}"))
            made.update(entry for entry in left if entry not in given.supplied)
        own = checkout.files.keys() - self._overlay.files.keys()
        if given.supplied:
            own = {path for path in own if not checkout.files[path].startswith(local.TOKENS)}
        edited = []
        if checkout.commit == self.head and not given.edits and not self.patched:
            compared = (own if gap else own & read) - written
            edited = [path for path in compared if self._differs(path, checkout.root)]
        refused = traces.setup.refused | traces.replicas.refused
        lent = (os.path.realpath(local.path(entry)) for entry in given.supplied)
        guarded = {
            root for root in (*self._guarded, *lent) if any(inside(p, root) for p in refused)
        }
        unguarded = (path for path in refused if not any(inside(path, root) for root in guarded))
        # Git gets on without its optional locks, and nothing else may be written there.
        git = os.path.realpath(self.repository.common_dir)
        return Seen(
            given,
            wanted=tuple(sorted(wanted.difference(given.supplied))),
            used=tuple(sorted(self._entries(read).intersection(given.supplied))),
            sought=tuple(sorted(self._users(missing))),
            made=tuple(sorted(made)),
            edited=tuple(sorted(edited)),
            foreign=tuple(self._foreign.find(Commit(checkout.root, own), traces, given.leads)),
            refused=tuple(sorted(guarded - {git})),
            refused_in_tree=any(inside(path, local.tree or "\0") for path in unguarded),
            gap=gap,
            lacks=lacks,
        )

    @staticmethod
    def inside_reads(traces: Traces) -> set[str]:
        """What the run and its build read in the checkout or beside it."""
        read = traces.setup.read | traces.replicas.read
        return {p for p in read if not p.startswith("/") and "__pycache__/" not in p}

    def _entries(self, paths: Iterable[str]) -> set[str]:
        return set(filter(None, map(self.local.entry_of, paths)))

    def entry_of(self, path: str) -> str | None:
        return self.local.entry_of(path)

    def _users(self, paths: Iterable[str]) -> set[str]:
        """Those that the user has and no commit does: the first few in each entry."""
        found: dict[str, list[str]] = {}
        for path in sorted(p for p in paths if not p.startswith("/") and "__pycache__" not in p):
            if entry := self.local.entry_of(path):
                kept = found.setdefault(entry, [])
                if len(kept) < _MOST_NOTED and os.path.exists(self.local.path(path)):
                    kept.append(path)
        return {path for kept in found.values() for path in kept}

    def _differs(self, path: str, root: str) -> bool:
        ours, theirs = f"{root}/{path}", self.local.path(path)
        if not all(os.path.isfile(file) and not os.path.islink(file) for file in (ours, theirs)):
            return False
        return os.access(ours, os.X_OK) != os.access(theirs, os.X_OK) or not same_content(
            ours, theirs
        )
