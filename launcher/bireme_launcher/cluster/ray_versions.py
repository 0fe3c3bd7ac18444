"""What differs between the versions of Ray that we accept."""

import re

from bireme_jobs.errors import ClusterError

# The newest that the tests have run on. A newer one is accepted, and checked as it is used.
NEWEST_TRIED = (2, 61)
# From here on, each of Ray's servers refuses a caller that lacks the token.
TOKEN_SINCE = (2, 52)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def checks_token(version: str) -> bool:
    return _release(version) >= TOKEN_SINCE


def open_to_others(version: str) -> str | None:
    """What a user must know about the local cluster on this Ray, if anything."""
    if checks_token(version):
        return None
    return (
        f"Ray {version} has no token authentication, so other users of this machine can run code "
        "as you through the local cluster. If you share the machine, install Ray "
        "{}.{} or newer.".format(*TOKEN_SINCE)
    )


def unsupported(version: str, what: str) -> ClusterError:
    major, minor = NEWEST_TRIED
    newer = _release(version) > NEWEST_TRIED
    return ClusterError(
        f"Ray {version} does not work as this Bireme expects: {what}.",
        f'Upgrade Bireme, or run `pip install "ray<{major}.{minor + 1}"`.'
        if newer
        else "Reinstall Ray, or install a newer one.",
    )
