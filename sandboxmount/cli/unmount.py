"""`sandboxmount unmount`"""

import os

import click

from sandboxmount.cli import values
from sandboxmount.cli.output import delivery_progress, require_delivered, warn
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client, mount_table


@click.command("unmount")
@click.argument("mountpoint", type=values.MOUNTED)
@click.option("--keep", is_flag=True, help="Do not wait for the sandbox: keep unsent changes for the next mount.")
@click.option("--force", is_flag=True, help="Unmount even if programs are using it. Their next calls fail.")
@click.option("--if-dead", is_flag=True, help="Only clear a mount whose daemon was killed; otherwise do nothing.")
def command(mountpoint: str, keep: bool, force: bool, if_dead: bool) -> None:
    """Deliver every unsent change, then unmount."""
    path = mount_table.resolve(mountpoint)
    mount = mount_table.at(path)
    os.chdir("/")
    if mount and client.clear_if_dead(mount):
        warn("its daemon had died; `sandboxmount unsent list` shows any changes that wait for the next mount")
        return
    if if_dead:
        return
    if mount is None:
        raise Failure(f"no sandbox is mounted on {path}; `sandboxmount status` lists them", ExitCode.USAGE)
    original = next((each for each in mount_table.read() if each.device == mount.device), mount)
    if original.path != path:
        raise Failure(f"{path} is a bind mount of {original.path}: remove it with `umount`", ExitCode.USAGE)
    with delivery_progress() as listen:
        if not keep:
            try:
                client.ask(mount, "sync", listen)
            except Failure as failure:
                raise Failure(f"{failure}; `unmount --keep` keeps changes for later", failure.code) from failure
        with client.Connection(mount) as connection:
            connection.request("unmount", mountpoint=str(path), keep=keep, force=force)
            status = connection.result(listen)
            connection.wait_closed()
    left = status["unsent_changes"] + status["parked"]
    if not keep:
        require_delivered(left, "unmounted, but ")
    elif left:
        warn(f"kept {counted(left, 'unsent change')}: see `sandboxmount unsent list`")
