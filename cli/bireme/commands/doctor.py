"""`bireme doctor`."""

import typer

from bireme.commands.common import AddressOption, JsonOption, print_json
from bireme.views.terminal.text import printable


def doctor(address: AddressOption = None, as_json: JsonOption = False) -> None:
    """Check this machine and the cluster, by running a tiny job on each node."""
    from bireme.doctor import checks

    found = []
    for check in checks(address):
        found.append(check)
        if not as_json:
            print(printable(f"{check.state:<8} {check.name:<9} {check.detail}"), flush=True)
    healthy = all(check.state != "failed" for check in found)
    if as_json:
        print_json({"ok": healthy, "checks": found})
    raise typer.Exit(0 if healthy else 3)
