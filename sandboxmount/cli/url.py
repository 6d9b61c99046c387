"""`sandboxmount url`"""

import os
import stat

import click

from sandboxmount.cli import values
from sandboxmount.cli.output import delivery_progress, say
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import client, mount_table


@click.command("url")
@click.argument("path", type=values.FILE)
@click.option(
    "--expires", type=values.Duration(1, "7 days"), default="1h", show_default=True, help="How long it works."
)
def command(path: str, expires: float) -> None:
    """Print a link that lets anyone download a file (Daytona)."""
    mount, relative = mount_table.locate(path)
    # Daytona signs a link to any path, there or not.
    if not stat.S_ISREG(os.stat(os.path.expanduser(path)).st_mode):
        raise Failure(f"{path} is not a regular file", ExitCode.USAGE)
    with delivery_progress() as listen:
        link = client.ask(mount, "url", listen, path=relative, seconds=round(expires))
    say(link)
