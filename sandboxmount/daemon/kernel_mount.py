"""Mounts with FUSE, and later removes that mount even if another program has moved or replaced it."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import replace

import trio

from sandboxmount import fuse, vfs
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import bare_mountpoint, mount_table
from sandboxmount.control.mount_table import MountEntry
from sandboxmount.daemon.config import MountConfig

log = logging.getLogger(__name__)

_CLEAR_SECONDS = 5


@contextlib.asynccontextmanager
async def kernel_mount(
    fs: vfs.Filesystem, config: MountConfig
) -> AsyncIterator[tuple[fuse.Session, MountEntry | None]]:
    """Mount, and on leaving remove this mount wherever it is by then, and no other.

    `umount -l` frees the mountpoint for another mount, a renamed parent moves ours, and a bind mount copies it.
    The entry is None if the mount was removed or moved before it could be looked up.
    """
    name, options, ours = config.source.public_name, set(config.kernel_options), None
    try:
        async with contextlib.AsyncExitStack() as stack:
            with bare_mountpoint.opened_for_mounting(config.mountpoint):
                session = await stack.enter_async_context(
                    fuse.mounted(
                        fs, config.mountpoint, name=name, options=options, handles_locks=config.settings.shares_locks
                    )
                )
            ours = mount_table.at(config.mountpoint)
            try:
                yield session, ours
            finally:
                if mount_table.at(config.mountpoint) != ours:
                    session.leave_mountpoint_alone()
    except fuse.MountError as error:
        raise Failure(str(error), ExitCode.USAGE) from error
    finally:
        if ours:
            with trio.move_on_after(_CLEAR_SECONDS, shield=True):
                await trio.to_thread.run_sync(_clear_dead_copies, ours, abandon_on_cancel=True)


def _clear_dead_copies(ours: MountEntry) -> None:
    """Remove the entries that unmounting by path missed: bind mounts, and ours if a parent was renamed."""
    for mount in reversed(mount_table.read()):
        # A new mount may have our device number already. It is alive, so it is left alone.
        is_ours = replace(mount, path=ours.path, root=ours.root) == ours
        if is_ours and mount_table.at(mount.path) == mount and mount.is_dead():
            try:
                mount.clear()
            except Failure as failure:
                log.warning("%s", failure)
