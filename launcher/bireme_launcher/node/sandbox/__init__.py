"""Tracing a trial's processes, and giving them mounts of their own.

The reaper loads this package on first use, and it imports nothing else of ours.
"""
