"""The one module that uses Ray's private API."""

import re
from pathlib import Path

from bireme_launcher.cluster import ray_private

ROOT = Path(__file__).parents[3]
PRIVATE = re.compile(r"\bray(\.\w+)*(\.| import (\w+, )*)_[a-z]")


def test_no_other_module_names_anything_private_of_rays():
    sources = [
        p for top in ("jobs", "launcher", "bisect", "cli") for p in (ROOT / top).rglob("*.py")
    ]
    users = [path.name for path in sources if PRIVATE.search(path.read_text())]
    assert users == [Path(ray_private.__file__).name]
