"""`sandboxmount SOURCE [MOUNTPOINT]`"""

from typing import Any

import click

from sandboxmount.cli import mount_arguments, mountpoints, options, values
from sandboxmount.cli.output import say


@click.command(
    "mount",
    cls=options.MountCommand,
    params=[options.FOREGROUND, *options.SHARED],
    short_help="Mount a sandbox (the default).",
)
@click.argument("source", type=values.SOURCE)
@click.argument("mountpoint", type=values.DIRECTORY, required=False)
def command(source: str, mountpoint: str | None, **given: Any) -> int:
    """Show a sandbox, an ssh host or a container as a local directory. With no MOUNTPOINT, make one under
    ~/sandboxes, and print it.

    \b
    SOURCE is one of these. Without a path, the whole sandbox is mounted.
      sbx_...[:/path]   daytona:NAME[:/path]     needs DAYTONA_API_KEY
      sb-...[:/path]    modal:APP/NAME[:/path]   needs `modal token new`
      e2b:ID[:/path]                             needs E2B_API_KEY
      ssh:HOST[:path]   USER@HOST:path           through your own ssh
      docker:[USER@]NAME[:/path]                 a container; or podman:
      local:/directory                           this machine
      NAME                                       from ~/.config/sandboxmount/config.toml
    """
    from sandboxmount import daemon
    from sandboxmount.cli import under_systemd

    def announce() -> None:
        under_systemd.forget_failures(config.mountpoint)
        if mountpoint is None:
            mountpoints.note_ready(config.mountpoint)
            say(str(config.mountpoint))

    with under_systemd.supervised(mountpoint), mount_arguments.resolved(source, mountpoint, given) as (config, choices):
        daemon.check_can_mount(config)

        from sandboxmount.daemon.mount import run  # Importing this needs FUSE, which the check has just found.

        with under_systemd.retrying_refused_keys(config):
            return run(config, foreground="foreground" in choices, verbose="verbose" in choices, announce=announce)
