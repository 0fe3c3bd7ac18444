"""A running job's stacks."""

import itertools
from collections.abc import Iterator, Sequence

from rich.console import Console

from bireme.stack_groups import Reason, Stack, StackGroup, Stacks
from bireme.views.terminal.text import printable, spell_replicas, table

_REASONS: dict[Reason, str] = {
    "wrote_none": "A replica writes none if it is not Python, runs as `python -I`, -E or -S, "
    "sets its own PYTHONPATH, redirects its standard error, or is a stopped process.",
    "no_answer": "No answer came from the node, which may be frozen or out of reach.",
    "not_running": "Not running now.",
}


def show_stacks(console: Console, stacks: Stacks) -> None:
    largest = {group.role: len(group.replicas) for group in stacks.groups}
    smallest = {group.role: len(group.replicas) for group in reversed(stacks.groups)}
    rows = []
    for group in stacks.groups:
        odd = len(group.replicas) == smallest[group.role] < largest[group.role]
        names, mark = spell_replicas(group.replicas), "<- differs from the rest" * odd
        console.print(printable(f"{names}  {mark}".rstrip()), style="bold red" if odd else "bold")
        for stack in group.stacks:
            console.print(printable(f"  {_title(stack, group)}"), style="cyan")
            console.print(printable("\n".join(f"    {line}" for line in _folded(stack.frames))))
        console.print()
        rows.append((names, group.location, mark))
    # The stacks may fill several screens, and the last lines are the ones in view.
    if len(rows) > 1:
        console.print(printable(table(("replicas", "at", ""), rows)))
    for reason, text in _REASONS.items():
        if names := spell_replicas(name for name, its in stacks.missing.items() if its == reason):
            console.print(printable(f"No stacks from {names}. {text}"), style="yellow")


def _title(stack: Stack, group: StackGroup) -> str:
    if stack.main_thread:
        title = "child process" if stack.child_process else "main thread"
    else:
        title = "thread of a child process" if stack.child_process else "thread"
    if (each := stack.threads / len(stack.replicas)) > 1:
        title += f" x{each:.3g}"
    if stack.replicas != group.replicas:
        title += f", only in {spell_replicas(stack.replicas)}"
    return title


def _folded(frames: Sequence[str]) -> Iterator[str]:
    for frame, same in itertools.groupby(frames):
        count = len(list(same))
        yield f"{frame} x{count}" if count > 1 else frame
