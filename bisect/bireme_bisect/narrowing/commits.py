"""The stages in a repository: a commit's hunks, and the commits of one that it pins.

They share a file, since each leads to the other.
"""

import os
from dataclasses import replace

from bireme_bisect.bisection.narrowed import Hunk, as_diff
from bireme_bisect.bisection.result import Culprit
from bireme_bisect.git import history
from bireme_bisect.git.fetching import complete
from bireme_bisect.git.listing import SUBMODULE
from bireme_bisect.git.making import CommitMaker
from bireme_bisect.git.pieces import Difference, FileChange, Piece, Span
from bireme_bisect.git.repository import plain_name
from bireme_bisect.narrowing import inner
from bireme_bisect.narrowing.inner import Move
from bireme_bisect.narrowing.ranges import RangeStage
from bireme_bisect.narrowing.requirements import GitPin, by_package, git_pins
from bireme_bisect.narrowing.sets import SetStage, without
from bireme_bisect.narrowing.sites import Site
from bireme_bisect.narrowing.stage import Halt, Question, Stage
from bireme_bisect.search import Graph
from bireme_bisect.search.smallest import Smallest
from bireme_bisect.search.subsets import Changes, Subset, members, union
from bireme_bisect.spaces.commits import describe_commit
from bireme_bisect.trials.pool import TrialSlot, TrialSpec
from bireme_jobs.errors import InputError
from bireme_launcher.store.entry import home
from bireme_launcher.store.files import write_bytes

_UNREAD = 0.1
"""What a hunk weighs in a file that the culprit's run did not read, if it read any of them."""


class HunkStage(SetStage):
    noun = "hunk"

    def __init__(self, question: Question, site: Site, parent: str, commit: str) -> None:
        if site.refusal:
            raise Halt("unreachable", f"Parts of {commit[:7]} cannot be run: {site.refusal}.")
        self._site, self._parent, self._commit = site, parent, commit
        try:
            for each in (parent, commit):
                complete(site.repository, site.repository.storage(home()), each)
            self._maker = CommitMaker(site.repository, parent, home())
            self._difference = Difference(self._maker.git, parent, commit, by_package, site.pinned)
        except InputError as error:
            raise inner.unreachable(f"The hunks of {commit[:7]}", error.message) from None
        self._pieces = pieces = self._difference.pieces
        if not pieces:
            raise Halt("empty", f"{commit[:7]} changes no file that the runs get from it.")
        read = [not {p.file.path, p.file.old_path}.isdisjoint(site.read) for p in pieces]
        weights = [
            1.0 if was or _is_submodule(p.file) else _UNREAD
            for p, was in zip(pieces, read, strict=True)
        ]
        changes = Changes([p.file for p in pieces], self._difference.needs(), weights)
        subject = parent, commit, [(p.file.path, p.old, p.new) for p in pieces]
        super().__init__(question, subject, changes)

    def _called(self, change: int) -> str:
        return self._pieces[change].file.path

    def _made(self, chosen: Subset, instead: tuple[Piece, bytes] | None = None) -> str:
        if not instead and chosen in (0, self.changes.whole):
            return self._commit if chosen else self._parent
        pieces = [self._pieces[number] for number in members(chosen)]
        return self._maker.commit(self._difference.changes(pieces, self._maker.blob, instead))

    def _trial(self, point: int, slot: TrialSlot) -> TrialSpec:
        return self._run(self._made(point), slot)

    def _run(self, commit: str, slot: TrialSlot) -> TrialSpec:
        ours = commit not in (self._parent, self._commit)
        return self._site.trial(commit, slot, self._maker if ours else None)

    def _with_set(self, culprit: Culprit, best: Smallest) -> Culprit:
        made = self._made(best.subset)
        by_file: dict[FileChange, list[int]] = {}
        for number in members(best.subset):
            by_file.setdefault(self._pieces[number].file, []).append(number)
        hunks = tuple(
            Hunk(
                file.path, patch, without(best, [n for n in its if _within(self._pieces[n], lines)])
            )
            for file, its in by_file.items()
            for lines, patch in self._difference.patches(made, file)
        )
        name = f"{self._commit[:12]}.patch"
        write_bytes(
            self._site.workshop.folder / name, as_diff(hunks).encode(errors="surrogateescape")
        )
        assert culprit.narrowing
        return replace(culprit, hunks=hunks, narrowing=replace(culprit.narrowing, patch_file=name))

    def _follow(self) -> Stage | None:
        best = self.search.best()
        for number in members(union(best.causes)):
            if move := self._move(piece := self._pieces[number], best.subset):
                question = self.question.up_to(self.name(best.subset), str(number))
                # A pin's hunk may change more than the pin, so only a run can show its old end.
                if _is_submodule(piece.file):
                    question = replace(question, old=self.name(best.subset & ~(1 << number)))
                return commit_stage(question, move)
        return None

    def _move(self, piece: Piece, kept: Subset) -> Move | None:
        """Within the repository that a piece moves, if it does. The other pieces stay applied."""
        file, (before, after) = piece.file, self._difference.text(piece)

        def run(text: bytes, slot: TrialSlot) -> TrialSpec:
            return self._run(self._made(kept, (piece, text)), slot)

        if _is_submodule(file) and file.old and file.new and file.old.object != file.new.object:
            ends = file.old.object, file.new.object
            return inner.of_submodule(
                self._site, self._commit, file.path, ends, lambda c, slot: run(c.encode(), slot)
            )
        old, new = git_pins(before) - git_pins(after), git_pins(after) - git_pins(before)
        if not (old and new):
            return None
        if len(old) > 1 or len(new) > 1:
            raise Halt("several_pins", f"One hunk of {file.path} moves several git pins.")
        (pinned,) = new

        def repinned(pin: GitPin, slot: TrialSlot) -> TrialSpec:
            return run(after.replace(os.fsencode(str(pinned)), os.fsencode(str(pin))), slot)

        return inner.of_pin(self._site.workshop, old.pop(), pinned, repinned)


def _is_submodule(file: FileChange) -> bool:
    return all(entry and entry.mode == SUBMODULE for entry in (file.old, file.new))


def _within(piece: Piece, lines: Span | None) -> bool:
    return (
        lines is None or piece.old is None or lines[0] <= piece.old[0] <= piece.old[1] <= lines[1]
    )


def commit_stage(question: Question, move: Move) -> "CommitStage | None":
    """None if the two ends are one commit, as when a tag gives way to its hash."""
    repository = move.site.repository
    if move.old == move.new:
        return None
    try:
        # It went back, and so lost the commit that matters.
        if move.new in history.merge_bases(repository, (move.old,), move.new):
            question, move = question.reversed(), Move(move.site, move.new, move.old)
            return CommitStage(question, move, backwards=True)
        return CommitStage(question, move, backwards=False)
    except InputError as error:
        raise inner.unreachable(repository.name, f"{error.message} {error.hint or ''}") from None


class CommitStage(RangeStage):
    noun = "commit"

    def __init__(self, question: Question, move: Move, *, backwards: bool) -> None:
        self._site, self._tip, self._backwards = move.site, move.new, backwards
        repository = self._repository = move.site.repository
        ends = history.find_ends(repository, [move.old], move.new, ("its old", "its new commit"))
        old = (*ends.old, *ends.bases)
        graph = Graph(
            history.load_range(repository, ends.old, ends.new).items(), ends.new, len(old)
        )
        super().__init__(question, (move.old, move.new), graph, (*old, *graph.commits))

    def _where(self) -> str:
        return plain_name(self._repository.name)

    def _label(self, point: int) -> str:
        return f"{self._where()} at {self.things[point][:7]}"

    def _trial(self, point: int, slot: TrialSlot) -> TrialSpec:
        return self._site.trial(self.things[point], slot, None)

    def _follow(self) -> Stage | None:
        if self.found is None:
            return None
        commit = self.things[self.found]
        parent = (*history.real_parents(self._repository, commit), self.things[-1])[0]
        question = self.question.between(self.name_of(parent), self.name_of(commit))
        return HunkStage(question, self._site, parent, commit)

    def describe(self, culprit: Culprit, limit: Halt) -> Culprit:
        before, after = culprit.before, culprit.after
        sides = (after, before) if self._backwards else (before, after)
        own = Culprit(0.0, before=sides[0], after=sides[1], repo=self._repository.name)
        return replace(culprit, inner=super().describe(own, limit))

    def _describe(self, culprit: Culprit, limit: Halt) -> Culprit:
        state = self.state
        if self.found is None:
            likely = tuple(self.things[candidate.point] for candidate in state.candidates)
            return self._obstacle(limit).on(replace(culprit, candidates=likely))
        commit = describe_commit(self._repository, self.things[self.found], self._tip)
        found = replace(culprit, confidence=state.changes[0].confidence, **commit)
        return self.next.describe(found, limit) if self.next else found
