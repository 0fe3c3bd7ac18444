"""Records a release, for the tests of all later ones. Do it once, and never change the result.

With the release installed, and from the repository's root:

    PYTHONPATH=tests python -m compat.record tests/stored/release-NAME

The tests find the new folder by its name. A part that is there already is left as it is.
"""

import sys
import tempfile
from pathlib import Path

import yaml

from compat import surface, tour
from support.cli import Bireme


def write_description(path, description):
    # Equal owners become one object, which YAML then writes only once.
    first = {}
    shared = {owner: first.setdefault(repr(it), it) for owner, it in description.items()}
    path.write_text(yaml.safe_dump(shared, default_flow_style=None, sort_keys=False, width=200))


def record_surface(path):
    write_description(path, surface.describe())


def record_tour(path):
    with tempfile.TemporaryDirectory() as folder:
        bireme = Bireme(Path(folder, "state"))
        try:
            write_description(path, tour.describe(bireme, Path(folder)))
        finally:
            bireme("cluster", "down")


PARTS = {"surface.yaml": record_surface, "tour.yaml": record_tour}

if __name__ == "__main__":
    release = Path(sys.argv[1]).absolute()
    release.mkdir(exist_ok=True)
    for name, record in PARTS.items():
        if not (release / name).exists():
            record(release / name)
