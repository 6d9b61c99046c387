"""`sandboxmount unmount`"""

import os
from pathlib import Path

import click

from sandboxmount.cli import mountpoints, service, values
from sandboxmount.cli.output import delivery_progress, require_delivered, say_error, warn
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import bare_mountpoint, client, deleted, mount_table


@click.command("unmount")
@click.argument("mountpoint", type=values.MOUNTED, required=False)
@click.option("--all", "everything", is_flag=True, help="Unmount every sandbox of yours.")
@click.option("--keep", is_flag=True, help="Do not wait for the sandbox: keep unsent changes for the next mount.")
@click.option("--force", is_flag=True, help="Unmount even if programs are using it. Their next calls fail.")
@click.option("--if-dead", is_flag=True, help="Only clear a mount whose daemon was killed; otherwise do nothing.")
def command(mountpoint: str | None, everything: bool, **how: bool) -> int:
    """Deliver every unsent change, then unmount."""
    if everything == (mountpoint is not None):
        raise click.UsageError("give either a mountpoint or --all")
    paths = _every_mountpoint() if mountpoint is None else [mount_table.resolve(mountpoint)]
    os.chdir("/")
    codes = []
    for path in paths:
        try:
            _unmount(path, **how)
        except Failure as failure:
            if not everything:
                raise
            say_error(f"{path}: {failure}")
            codes.append(failure.code)
        finally:
            mountpoints.tidy(path)
    return codes[0] if codes else 0


def _every_mountpoint() -> list[Path]:
    """The latest comes first, as it may lie inside another. Bind mounts go with their originals."""
    latest_first = mount_table.of_this_user()[::-1]
    originals = {mount.device: mount for mount in latest_first}
    mounts = [mount for mount in latest_first if originals[mount.device] == mount]
    waiting = [each.mountpoint for each in service.unmounted() if each.is_about_to_mount()]
    return list(dict.fromkeys([*(mount.path for mount in mounts), *deleted.every(), *waiting]))


def _unmount(path: Path, *, keep: bool, force: bool, if_dead: bool) -> None:
    mount = mount_table.at(path)
    if was_dead := bool(mount and client.clear_if_dead(mount)):
        warn("its daemon had died; `sandboxmount unsent list` shows any changes that wait for the next mount")
    if if_dead:
        if bare_mountpoint.is_closed(path):
            bare_mountpoint.close(path)  # The daemon may have been killed in the moment of mounting.
        return
    if (was_dead or mount is None) and (unit := service.at(path)) and unit.is_about_to_mount():
        service.systemctl("stop", "--", unit.name)
        return
    if was_dead:
        return
    if mount is None and path in deleted.every():
        deleted.forget(path)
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
