"""The errors that users see. Each class says whose fault it is."""

import errno
import os

# A wrong path or argument says nothing against the machine.
_OUR_MISTAKES = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EBADF, errno.EINVAL)
NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


class BiremeError(Exception):
    """Something that the user can act on: `message` names the cause, `hint` the next step."""

    exit_code = 2

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class InputError(BiremeError):
    """A job file, flag, revision or ID is wrong."""


class ClusterError(BiremeError):
    """The job may be fine, but the cluster or this machine cannot run it."""

    exit_code = 3


class DiskError(ClusterError):
    """Our own state could not be written."""

    NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NodeLost(ClusterError):
    """A node, our actor on it, or the driver that leads there is gone or out of reach."""

    # For how many more seconds its replicas may live on.
    linger = 0.0
    # Only our own processes there died, so the node's files are whole and within reach.
    node_lives = False


class InternalError(BiremeError):
    """A bug in Bireme. Neither the job nor the cluster is to blame, so nothing is tried again."""

    exit_code = 3
    PREFIX = "this is a bug in Bireme"

    @staticmethod
    def of(error: BaseException) -> "InternalError":
        import textwrap
        import traceback

        trace = textwrap.indent("".join(traceback.format_exception(error)).rstrip(), "  ")
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        return InternalError(
            f"{InternalError.PREFIX}: {summary}",
            f"Please report it, with this traceback.\n{trace}",
        )


def classify(error: BaseException) -> BiremeError:
    """Whose fault an exception is. Only what the system or Ray reports is the cluster's."""
    if isinstance(error, BiremeError):
        return error
    if isinstance(error, OSError) and error.errno in NO_DESCRIPTORS:
        return ClusterError(
            f"{os.uname().nodename} has reached its limit on open files: {error}.",
            "Each replica takes two. Raise `ulimit -n` where Bireme is run and Ray is started "
            "(`bireme cluster down --local` restarts the local cluster), or use fewer replicas "
            "on a node.",
        )
    if isinstance(error, OSError) and error.errno not in _OUR_MISTAKES:
        kind = DiskError if error.errno in DiskError.NUMBERS else ClusterError
        return kind(f"on {os.uname().nodename}: {error}.")
    import traceback

    # Ray reports some lost connections with plain built-in exceptions, so the type is not enough.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    origins = [type(error).__module__, *(f.f_globals.get("__name__", "") for f in frames[-1:])]
    if {"ray", "grpc"} & {o.partition(".")[0] for o in origins} and type(error) is not TypeError:
        return ClusterError(f"Ray failed: {type(error).__name__}: {error}")
    return InternalError.of(error)
