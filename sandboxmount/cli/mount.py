"""`sandboxmount SOURCE MOUNTPOINT`"""

from typing import Any

import click

from sandboxmount.cli import env_file, options, values


@click.command("mount", params=[options.FOREGROUND, *options.SHARED], short_help="Mount a sandbox (the default).")
@click.argument("source")
@click.argument("mountpoint", type=values.DIRECTORY)
def command(source: str, mountpoint: str, **given: Any) -> int:
    """Show a sandbox, an ssh host or a container as the local directory MOUNTPOINT.

    \b
    SOURCE is one of these. Without a path, the whole sandbox is mounted.
      sbx_...[:/path]   daytona:NAME[:/path]     needs DAYTONA_API_KEY
      sb-...[:/path]    modal:APP/NAME[:/path]   needs `modal token new`
      ssh:HOST[:/path]                           through your own ssh
      docker:NAME[:/path]   podman:NAME[:/path]  a container
      local:/directory                           this machine
    """
    choices = options.choose(**given)
    env_file.load(choices.get("env_file"))

    from sandboxmount import daemon

    config = options.make_config(daemon.Source.parse(source), mountpoint, choices)
    daemon.check_can_mount(config)

    from sandboxmount.daemon.mount import run  # Importing this needs FUSE, which the check has just found.

    return run(config, foreground="foreground" in choices, verbose="verbose" in choices)
