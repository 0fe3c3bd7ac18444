"""The user's package index, in uv's terms. uv does not read pip's settings by itself."""

import ast
import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from urllib.parse import unquote, urlparse

# By pip's key: the variable that says the same to uv, what stands between its values, and the
# others by which the user may have told uv already.
_KEYS = {
    "index-url": ("UV_INDEX_URL", " ", ("UV_DEFAULT_INDEX",)),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " ", ("UV_INDEX",)),
    "find-links": ("UV_FIND_LINKS", ",", ()),
    "trusted-host": ("UV_INSECURE_HOST", " ", ()),
    "cert": ("SSL_CERT_FILE", " ", ()),
    "client-cert": ("SSL_CLIENT_CERT", " ", ()),
    "proxy": ("ALL_PROXY", " ", ()),
}


@functools.cache
def _pip_settings(environ: frozenset[tuple[str, str]]) -> dict[str, str]:
    command = [sys.executable, "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, env=dict(environ), check=False)
    rows = dict(row.partition("=")[::2] for row in listed.stdout.splitlines())
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in rows.items()
        if key.startswith(section)
    }


def index_settings(environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Variables and arguments for uv. The variables may hold passwords, and are never stored."""
    pip = _pip_settings(frozenset(environ.items()))
    variables = {}
    for key, (name, between, others) in _KEYS.items():
        values = [os.path.expanduser(v) for v in pip.get(key, "").split() if not _is_missing(v)]
        if values and environ.keys().isdisjoint((name, *others)):
            variables[name] = between.join(values)
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return variables, ["--no-index"] * no_index


def _is_missing(place: str) -> bool:
    """pip passes over a folder that is not there, and uv would stop."""
    path = unquote(urlparse(place).path) if place.startswith("file:") else place
    return path.startswith("/") and not os.path.exists(path)
