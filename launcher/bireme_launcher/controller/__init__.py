"""Carrying out one run. It may be hosted on a node, so: standard library only."""
