"""`sandboxmount sync`"""

import click

from sandboxmount.cli import values
from sandboxmount.cli.output import delivery_progress, require_delivered
from sandboxmount.control import client, mount_table


@click.command("sync")
@click.argument("mountpoint", type=values.MOUNTED, default=".")
def command(mountpoint: str) -> None:
    """Wait until nothing is unsent, open files included."""
    mount, _ = mount_table.locate(mountpoint)
    with delivery_progress() as listen:
        status = client.ask(mount, "sync", listen)
    require_delivered(status["parked"])
