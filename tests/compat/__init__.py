"""Programs and data of earlier releases keep working. `record.py` says how to add a release."""

from support import ROOT

STORED = ROOT / "tests" / "stored"
RELEASES = sorted(STORED.glob("release-*"))
