"""Records a release, for the tests of all later ones. Do it once, and never change the result.

With the release installed, and from the repository's root:

    PYTHONPATH=tests python -m compat.record tests/stored/release-NAME 127.0.0.1:6379

The address is that of a Ray cluster of your own, which gets one detached run.
The tests find the new folder by its name. A part that is there already is left as it is.
"""

import sys
import tempfile
from pathlib import Path

import yaml

from compat import samples, surface, tour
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


def record_model(path):
    from compat import placed  # late, so that the other parts need no PyTorch

    placed.record_model(path)


def main(release, address):
    parts = {
        "surface.yaml": record_surface,
        "tour.yaml": record_tour,
        "home": samples.record_runs,
        "detached": lambda path: samples.record_detached(path, address),
        "model.pt": record_model,
    }
    release.mkdir(exist_ok=True)
    for name, record in parts.items():
        if not (release / name).exists():
            record(release / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2])
