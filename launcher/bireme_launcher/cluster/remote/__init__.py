"""Somebody's Ray cluster, reached through a driver process of our own."""
