"""Reaching Ray: one backend for each kind of address."""
