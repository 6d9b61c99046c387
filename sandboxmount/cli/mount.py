"""`sandboxmount SOURCE MOUNTPOINT`"""

from typing import Any

import click

from sandboxmount.cli import env_file, options, values
from sandboxmount.daemon.source import Source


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
    plan = options.make_plan(Source.parse(source), mountpoint, choices)

    from sandboxmount.daemon import preflight

    preflight.check(plan)

    from sandboxmount.daemon import launch  # This needs FUSE, which has only now been found.

    if "foreground" not in choices:
        return launch.in_background(plan, verbose="verbose" in choices)
    launch.in_foreground(plan, verbose="verbose" in choices)
    return 0
