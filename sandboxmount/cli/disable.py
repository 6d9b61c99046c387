"""`sandboxmount disable`"""

import click

from sandboxmount.cli import values
from sandboxmount.cli.output import say
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table


@click.command("disable", short_help="Undo `enable`.")
@click.argument("mountpoint", type=values.MOUNTED)
def command(mountpoint: str) -> None:
    """Undo `enable`: unmount, and remove the service and its credentials."""
    from sandboxmount.cli import service

    path = mount_table.resolve(mountpoint)
    unit = service.Service(path)
    if not unit.settings_file.exists():
        raise Failure(f"no mount is enabled on {path}; `sandboxmount unmount` ends an ordinary one", ExitCode.USAGE)
    service.systemctl("disable", "--now", unit.name)
    unit.uninstall()
    service.systemctl("daemon-reload")
    say(f"Removed {unit.name}.")
