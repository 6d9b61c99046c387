"""`sandboxmount disable`"""

import contextlib

import click

from sandboxmount.cli import mountpoints, service, unmounted, values
from sandboxmount.cli.output import say, warn
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import bare_mountpoint, mount_table


@click.command("disable", short_help="Undo `enable`.")
@click.argument("mountpoint", type=values.MOUNTED)
def command(mountpoint: str) -> None:
    """Undo `enable`: unmount, remove the service and its credentials, and leave the directory as it was before."""
    path = mount_table.resolve(mountpoint)
    unit = service.at(path)
    if not (unit or bare_mountpoint.is_closed(path)):
        raise Failure(f"no mount is enabled on {path}; `sandboxmount unmount` ends an ordinary one", ExitCode.USAGE)
    settings = unit.settings() if unit else {}
    if unit:
        service.systemctl("disable", "--now", "--", unit.name)
        with contextlib.suppress(Failure):  # systemd has already forgotten a unit that did not fail.
            service.systemctl("reset-failed", "--", unit.name)
        unit.uninstall()
        service.systemctl("daemon-reload")
        say(f"Removed {unit.name}.")
    bare_mountpoint.reopen(path)
    if bare_mountpoint.is_closed(path):
        warn(f"another mount is on {path}: unmount it and run this again, to make the directory writable")
    elif settings.get(service.MADE_MOUNTPOINT):
        mountpoints.give_back(path)
    if settings and (left := unmounted.changes_of(settings["SOURCE"])):
        warn(f"kept {counted(left, 'unsent change')}: see `sandboxmount unsent list`")
