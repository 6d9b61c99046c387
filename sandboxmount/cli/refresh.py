"""`sandboxmount refresh`"""

import click

from sandboxmount.cli import values
from sandboxmount.control import client, mount_table


@click.command("refresh")
@click.argument("path", type=values.FILE, default=".")
@click.option("--volumes", is_flag=True, help="First have the provider fetch others' writes to attached volumes.")
@click.option("--volume", "ids", multiple=True, metavar="ID", help="Likewise for this volume. Daytona needs the ids.")
def command(path: str, volumes: bool, ids: tuple[str, ...]) -> None:
    """Ask the sandbox again about what is cached at and below PATH."""
    mount, relative = mount_table.locate(path)
    client.ask(mount, "refresh", path=relative, volumes=ids if volumes or ids else None)
