"""For tests of what a bisect observes."""

import tempfile
from pathlib import Path

import pytest

from bireme_launcher.client.abilities import cannot_mount, cannot_trace

_NO_TRACING = cannot_trace()
_NO_MOUNTS = _NO_TRACING or cannot_mount(Path(tempfile.gettempdir()))
needs_tracing = pytest.mark.skipif(bool(_NO_TRACING), reason=f"cannot trace: {_NO_TRACING}")
needs_mounts = pytest.mark.skipif(bool(_NO_MOUNTS), reason=f"cannot mount: {_NO_MOUNTS}")


def culprits(result):
    return [culprit["commit"] for culprit in result["culprits"]]


def checks(result):
    return {check["name"]: check for check in result["checks"]}
