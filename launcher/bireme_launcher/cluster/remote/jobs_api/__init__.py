"""Reaching a cluster through Ray's Jobs API, which needs no match of Ray or Python.

The API starts a command on the head, takes uploads, and shows the command's log. So we submit a
*gateway*: a job that is this command's driver. What would cross the driver's socket goes up as
small uploads, and comes down through the gateway's log.
"""
