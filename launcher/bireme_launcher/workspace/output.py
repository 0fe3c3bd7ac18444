"""Making one $BIREME_OUTPUT of the folders that a job's nodes write to."""

import contextlib
import filecmp
import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from pathlib import Path

from bireme_jobs.errors import BiremeError, ClusterError
from bireme_launcher.protocol.calls import Endpoint, R
from bireme_launcher.protocol.files import Agree, Change, Item, ListChanges, ListFiles, Offer
from bireme_launcher.protocol.launch import Gathered, SharedOutput
from bireme_launcher.store import layout
from bireme_launcher.store.files import writing
from bireme_launcher.workspace import transfer, tree
from bireme_launcher.workspace.files import Drafts, Files

Changes = Mapping[str, Change]

_LISTINGS = 4
_SHARD = re.compile(r"(?i)(rank|shard|part)[-_.=]?0|\.distcp$")


class CopiedOutput(SharedOutput):
    """The one folder is the run's own. It takes the changes of all nodes together, or of none.

    So it never says that a checkpoint is complete, in a file from one node, while it lacks a
    shard of that checkpoint from another.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder / layout.OUTPUT
        self._owners: dict[str, int] = {}
        # By node: how many times it had news. Whether it has some that we could not take.
        self._wrote: Counter[int] = Counter()
        self._owing: set[int] = set()

    def gather(self, nodes: Mapping[int, Endpoint], *, together: bool) -> Gathered:
        errors: dict[int, ClusterError] = {}
        changes = self._list(nodes, errors)
        # Nodes answer at slightly different times. Two equal answers describe a single moment.
        for _ in range(_LISTINGS - 1 if together and changes and not errors else 0):
            earlier, changes = changes, self._list(nodes, errors)
            if changes == earlier or errors:
                break
        unfinished = {p for its in changes.values() for p, change in its.items() if change.open}
        if unfinished and not together:  # by a process that even SIGKILL has not ended
            why = ClusterError(f"{min(unfinished)} is still being written.")
            errors |= {n: why for n, its in changes.items() if unfinished & its.keys()}
        changes = _without({n: c for n, c in changes.items() if n not in errors}, unfinished)
        self._owing |= changes.keys()
        clashes: list[str] = []
        with contextlib.ExitStack() as stack:
            drafts = {node: stack.enter_context(self._drafts(node)) for node in changes}
            if not (together and errors):
                changes = self._fetch(nodes, changes, drafts, errors, last=not together)
            if together and errors:
                return Gathered(errors)
            for node in sorted(changes):
                try:
                    with writing(self._root):
                        clashes += self._merge(node, changes[node], drafts[node])
                except ClusterError as error:
                    errors[node] = error
                    del changes[node]
        self._wrote.update(changes.keys())
        self._owing -= changes.keys()
        agreed = {n: {p: change.after for p, change in c.items()} for n, c in changes.items()}
        # One that is lost now has given all that it had.
        _answers({n: nodes[n].submit(Agree(layout.OUTPUT, agreed[n])) for n in agreed}, {})
        return Gathered(errors, tuple(clashes))

    def depends_on(self, nodes: Mapping[int, Endpoint], lost: Collection[int]) -> bool:
        if any(node in self._owing or self._wrote[node] > 1 for node in lost):
            return True
        # It may have been lost within the first checkpoint, before we saw it write.
        paths = {
            (node, path)
            for node, changes in self._list(nodes, {}).items()
            for path, (_, item, _) in changes.items()
            if item and item.kind == "file"
        }
        theirs = {_shape(path) for path, owner in self._owners.items() if owner in lost}
        shapes = Counter(_shape(path) for path in {path for _, path in paths})
        writers = Counter(shape for _, shape in {(node, _shape(path)) for node, path in paths})
        return any(
            shape in theirs or _SHARD.search(shape) or min(names, writers[shape]) > 1
            for shape, names in shapes.items()
        )

    def set_aside(self, nodes: Mapping[int, Endpoint], name: str) -> Mapping[int, ClusterError]:
        errors: dict[int, ClusterError] = {}
        changes, root = self._list(nodes, errors), self._folder / layout.SET_ASIDE / name
        with contextlib.ExitStack() as stack:
            drafts = {node: stack.enter_context(self._drafts(node)) for node in changes}
            for node, its in sorted(self._fetch(nodes, changes, drafts, errors, last=True).items()):
                try:
                    with writing(root):
                        for path, (_, item, _) in sorted(its.items()):
                            if item and item.kind != "folder":
                                to = _apart(node, path) if os.path.lexists(root / path) else path
                                tree.put(root, to, item, drafts[node].finished(path, item))
                except ClusterError as error:
                    errors[node] = error
        return errors

    def spread(self, nodes: Mapping[int, Endpoint]) -> Mapping[int, ClusterError]:
        home, errors = Files(self._folder), dict[int, ClusterError]()
        offer = Offer(layout.OUTPUT, home.ask(ListFiles(layout.OUTPUT)))
        wanted = _answers({n: node.submit(offer) for n, node in nodes.items()}, errors)
        sends = {
            n: transfer.side_by_side(
                functools.partial(transfer.deliver, home, nodes[n], offer, its)
            )
            for n, its in wanted.items()
            if its
        }
        _answers(sends, errors)
        return errors

    def _drafts(self, node: int) -> contextlib.AbstractContextManager[Drafts]:
        return contextlib.closing(Drafts(self._folder / f".from-node-{node}"))

    def _list(
        self, nodes: Mapping[int, Endpoint], errors: dict[int, ClusterError]
    ) -> dict[int, Changes]:
        asked = {n: node.submit(ListChanges(layout.OUTPUT)) for n, node in nodes.items()}
        return {node: changes for node, changes in _answers(asked, errors).items() if changes}

    def _fetch(
        self,
        nodes: Mapping[int, Endpoint],
        changes: Mapping[int, Changes],
        drafts: Mapping[int, Drafts],
        errors: dict[int, ClusterError],
        *,
        last: bool,
    ) -> dict[int, Changes]:
        """A file that is written anew meanwhile is left for the next time, if there is one."""

        def one(node: int) -> set[str]:
            files = {p: it for p, (_, it, _) in changes[node].items() if it and it.kind == "file"}
            changed = transfer.fetch(nodes[node], layout.OUTPUT, files, drafts[node].write)
            if changed and last:
                raise ClusterError(f"{min(changed)} changed while it was being copied.")
            return changed

        fetches = {node: transfer.side_by_side(functools.partial(one, node)) for node in changes}
        changed = _answers(fetches, errors)
        return _without({node: changes[node] for node in changed}, set().union(*changed.values()))

    def _merge(self, node: int, changes: Changes, drafts: Drafts) -> list[str]:
        """Returns the paths at which two nodes wrote different things."""
        clashes = []
        for path in sorted((p for p, change in changes.items() if not change.after), reverse=True):
            ours = self._follows(node, path, changes[path].before)
            tree.delete(self._root, path if ours else _apart(node, path))
        for path, (before, item, _) in sorted(changes.items()):
            here = tree.item_at(self._root, path)
            if item is None or item == here:
                continue
            to, content = path, drafts.finished(path, item)
            if here and not (
                self._follows(node, path, before) or here.kind == item.kind == "folder"
            ):
                same = here.kind == item.kind == "file" and filecmp.cmp(
                    content, self._root / path, False
                )
                clashes += [] if same else [path]
                # The first node has rank 0, whose file is the one that people look for.
                if node < (owner := self._owners.get(path, -1)):
                    tree.move(self._root, path, self._vacant(_apart(owner, path), None))
                else:
                    to = self._vacant(_apart(node, path), before)
            tree.put(self._root, to, item, content)
            self._owners[to] = node
        return clashes

    def _vacant(self, path: str, replaces: Item | None) -> str:
        """Give a number to what is there, unless the newcomer is its next version."""
        if (there := tree.item_at(self._root, path)) and there != replaces:
            names = (f"{path}.{number}" for number in itertools.count(1))
            tree.move(self._root, path, next(n for n in names if not tree.item_at(self._root, n)))
        return path

    def _follows(self, node: int, path: str, before: Item | None) -> bool:
        """Whether the node's change is to the very file that is here."""
        return self._owners.get(path) == node or tree.item_at(self._root, path) == before


def _without(changes: Mapping[int, Changes], unfinished: set[str]) -> dict[int, Changes]:
    """Shards that are overwritten in place wait for each other, or we would mix two steps."""
    shapes = {
        _shape(path)
        for its in changes.values()
        for path in unfinished & its.keys()
        if its[path].before
    }

    def waits(path: str, change: Change) -> bool:
        return path in unfinished or bool(change.before and change.after and _shape(path) in shapes)

    kept = {n: {p: c for p, c in its.items() if not waits(p, c)} for n, its in changes.items()}
    return {node: its for node, its in kept.items() if its}


def _shape(path: str) -> str:
    """The same for all shards of a checkpoint, and for all checkpoints."""
    return re.sub(r"\d+", "0", path)


def _apart(node: int, path: str) -> str:
    return f"node-{node}/{path}"


def _answers(futures: Mapping[int, Future[R]], errors: dict[int, ClusterError]) -> dict[int, R]:
    """Waits for all. A bug of ours is raised."""
    found, bug = {}, None
    for node, future in futures.items():
        try:
            found[node] = future.result()
        except ClusterError as error:
            errors[node] = error
        except BiremeError as error:
            bug = error
    if bug:
        raise bug
    return found
