"""The cluster that Bireme keeps on this machine, and its daemon."""
