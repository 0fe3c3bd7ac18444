"""What a build's folder holds, beside its prefix."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.plain import from_plain
from bireme_launcher.builds.trees import walk
from bireme_launcher.protocol.launch import digest
from bireme_launcher.store.files import read_note

TRACE = "trace.jsonl"


def layer(build: Path, folder: str) -> Path:
    """Where its changes to a layered folder are, in the form that overlayfs gives them."""
    return build / "layers" / digest(folder)


def holds_files(layer: Path) -> bool:
    """Merely to run Python may put bytecode in a layer."""
    return any(
        not entry.is_dir(follow_symlinks=False) and "__pycache__" not in path
        for path, entry in walk(layer)
    )


def is_filled(build: Path, layers: Iterable[str]) -> bool:
    return bool(os.listdir(build / "prefix")) or any(holds_files(layer(build, f)) for f in layers)


@dataclass(frozen=True)
class Build:
    """The record of a finished build, written last."""

    path: str
    size: int
    # What it wrote into each of our trees, and into the user's own folder.
    products: tuple[tuple[str, ...], ...] = ()
    written: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Trees that it refers to, as an editable install does: it serves runs in those alone.
    bound_to: tuple[str, ...] = ()
    # It refers to $BIREME_CACHE, which the next build changes.
    needs_cache: bool = False
    # It installed outside our folders, where the next build replaces it.
    elsewhere: bool = False
    # The folders for which it has a layer.
    layers: tuple[str, ...] = ()
    # There is something in its prefix or its layers.
    filled: bool = False
    # The rest is known from a trace alone. The checkout's files that went into it, as in
    # `Checkout.files`, with "" for those that it looked for in vain.
    sources: Mapping[str, str] = field(default_factory=dict)
    # The stamps of the outside files that it read or installed.
    outside: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # It left files in $BIREME_CACHE, which a run might use.
    fills_cache: bool = False
    # Those of `written` that this very setup is known to have written.
    own: tuple[str, ...] = ()


def read_build(path: Path) -> Build | None:
    record = read_note(path / "build.json")
    return from_plain(Build, record) if record else None
