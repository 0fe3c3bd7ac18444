"""What we guess about a build from the words of its command and the names of its files.

A job can declare `setup.inputs` and `setup.incremental`, and that wins over a guess.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping

from bireme_jobs.spec import Setup

_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")
# What is only appended to is a log.
_PATH = re.compile(r"""(>>\s*["']?)?(?<![\w.:/}-])(~?/[^\s"';|&<>()$]+)""")
_INSTALLER = re.compile(r"\b(pip3?|conda|mamba|make|ninja|cmake|setup\.py)\b[^;&|]*\binstall\b")
_TOOLCHAIN = re.compile(
    r"CC|CXX|(C|CXX|CPP|LD|NVCC|RUST)_?FLAGS|CUDA_HOME|VIRTUAL_ENV|CONDA_PREFIX"
)
_TRACKING_TOOL = re.compile(r"(?<![\w.-])(g?make|ninja|cmake|meson|cargo|scons)(?![\w.-])")
_RECIPE = re.compile(
    r"(^|/)((GNU)?[Mm]akefile[^/]*|CMakeLists\.txt|configure[^/]*|meson\.build|SCons[^/]*"
    r"|Cargo\.toml|build\.rs|setup\.(py|cfg)|pyproject\.toml|[^/]*\.(mk|cmake|ninja|sh|in))$"
)
_HEADER = re.compile(r"\.(h|hh|hpp|hxx|cuh|inc|inl)$")
_DEPENDENCY_LIST = re.compile(r"(\.d|\.ninja_deps|depend\.make)$")
# Tools keep these by content or by version, so no commit's build replaces another's there.
_CACHE_VARIABLES = (
    "PIP_CACHE_DIR UV_CACHE_DIR CCACHE_DIR CCACHE_TEMPDIR SCCACHE_DIR GOCACHE GOMODCACHE "
    "CONDA_PKGS_DIRS POETRY_CACHE_DIR npm_config_cache YARN_CACHE_FOLDER PYTHONPYCACHEPREFIX"
)
_CACHES = (
    r"/(\.cache{xdg})/(pip|uv|ccache|sccache|go-build|pypoetry|pdm|conda|yarn|pnpm|node-gyp)/"
    r"|/(\.cargo{cargo})/(registry/|git/|\.package-cache|\.global-cache)"
    r"|/(\.ccache|ccache-tmp|\.npm|go/pkg/mod|go/pkg/sumdb|\.config/go/telemetry)/"
    r"|/\.gradle/(caches|daemon|native|wrapper)/|(conda|mamba|forge)\d?/pkgs/"
)


def download_caches(environ: Mapping[str, str]) -> Callable[[str], bool]:
    """A test for whether a path lies in the cache of a package manager or a compiler."""

    def moved(variable: str) -> str:
        path = environ.get(variable, "")
        return "|" + re.escape(os.path.realpath(path)[1:]) if path.startswith("/") else ""

    pattern = _CACHES.format(xdg=moved("XDG_CACHE_HOME"), cargo=moved("CARGO_HOME"))
    if named := "".join(map(moved, _CACHE_VARIABLES.split())):
        pattern += f"|^/({named[1:]})/"
    found = re.compile(pattern)
    return lambda path: found.search(f"{path}/") is not None


def text_of(setup: Setup) -> str:
    return setup.command if isinstance(setup.command, str) else " ".join(setup.command)


def is_installer(setup: Setup) -> bool:
    """Whether it installs, and into none of our folders."""
    return "BIREME_" not in text_of(setup) and _INSTALLER.search(text_of(setup)) is not None


def variables_read(setup: Setup, environ: Mapping[str, str]) -> set[str]:
    """Those that the command names, and those that choose a toolchain."""
    named = {name for name in _VARIABLE.findall(text_of(setup)) if not name.startswith("BIREME_")}
    return named.union(filter(_TOOLCHAIN.fullmatch, environ))


def named_paths(setup: Setup, environ: Mapping[str, str]) -> list[str]:
    """The absolute paths in the command, once its variables are put in."""
    known = {**environ, **setup.env}

    def value(found: re.Match[str]) -> str:
        inherited = found[1] != "PWD" and not found[1].startswith("BIREME_")
        return known.get(found[1], found[0]) if inherited else found[0]

    paths = _PATH.findall(_VARIABLE.sub(value, text_of(setup)))
    return [
        os.path.expanduser(path)
        for appended, path in paths
        if not appended and not path.startswith(("/dev/", "/proc/")) and not path.endswith(".log")
    ]


def safely_incremental(
    setup: Setup, old: Mapping[str, str], new: Mapping[str, str], products: Collection[str]
) -> bool:
    """Whether a build tool will itself redo all that the step from `old` to `new` outdates.

    It will not remove the product of a source or a rule that is gone, nor see a changed header
    of which it kept no list.
    """
    if setup.incremental is not None:
        return setup.incremental
    changed = [path for path in new if old.get(path) != new[path]]
    return (
        _TRACKING_TOOL.search(text_of(setup)) is not None
        and old.keys() <= new.keys()
        and not any(map(_RECIPE.search, changed))
        and (not any(map(_HEADER.search, changed)) or any(map(_DEPENDENCY_LIST.search, products)))
    )
