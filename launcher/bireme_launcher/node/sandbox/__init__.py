"""Tracing a trial's processes, and giving them mounts of their own.

All but `run` is loaded by the reaper, on first use, and imports nothing outside this package.
"""
