"""Embedding tables on pservers. `server` and `trainer` are the two ends, and the rest is shared."""
