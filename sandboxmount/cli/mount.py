"""`sandboxmount SOURCE MOUNTPOINT`"""

from typing import Any

import click

from sandboxmount.cli import env_file, options, values
from sandboxmount.common.source import Source


@click.command("mount", params=[options.FOREGROUND, *options.SHARED], short_help="Mount a sandbox (the default).")
@click.argument("source")
@click.argument("mountpoint", type=values.DIRECTORY)
def command(source: str, mountpoint: str, **given: Any) -> int:
    """Show a Daytona or Modal sandbox as the local directory MOUNTPOINT.

    \b
    SOURCE is one of these. Without a path, the whole sandbox is mounted.
      sbx_...[:/path]   daytona:NAME[:/path]     needs DAYTONA_API_KEY
      sb-...[:/path]    modal:APP/NAME[:/path]   needs `modal token new`
      local:/directory                           this machine; needs no account
    """
    choices = options.choose(**given)
    env_file.load(choices.get("env_file"))
    config = options.make_config(Source.parse(source), mountpoint, choices)

    from sandboxmount import daemon

    daemon.check_can_mount(config)

    from sandboxmount.daemon.mount import run  # Importing this needs FUSE, which the check has just found.

    return run(config, foreground="foreground" in choices, verbose="verbose" in choices)
