"""A mount's place in the directory tree, which others can change while it runs."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import replace

import trio

from sandboxmount import fuse, vfs
from sandboxmount.daemon import mount_table
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.mount_table import Mount
from sandboxmount.daemon.plan import Plan

log = logging.getLogger(__name__)

_CLEAR_SECONDS = 5


@contextlib.asynccontextmanager
async def attached(fs: vfs.Filesystem, plan: Plan) -> AsyncIterator[tuple[fuse.Session, Mount | None]]:
    """Mount, and on leaving remove this mount wherever it is by then, and no other.

    `umount -l` frees the mountpoint for another mount, a renamed parent moves ours, and a bind mount copies it.
    """
    name, options, ours = str(plan.source), set(plan.kernel_options), None
    try:
        async with fuse.mounted(fs, plan.mountpoint, name=name, options=options) as session:
            ours = mount_table.at(plan.mountpoint)
            try:
                yield session, ours
            finally:
                if mount_table.at(plan.mountpoint) != ours:
                    session.leave_mountpoint_alone()
    except fuse.MountError as error:
        raise Failure(str(error), ExitCode.USAGE) from error
    finally:
        if ours:
            with trio.move_on_after(_CLEAR_SECONDS, shield=True):
                await trio.to_thread.run_sync(_clear_remains, ours, abandon_on_cancel=True)


def _clear_remains(ours: Mount) -> None:
    for mount in reversed(mount_table.read()):
        # A new mount may have our device number already, but it is not dead.
        is_ours = replace(mount, path=ours.path, root=ours.root) == ours
        if is_ours and mount_table.at(mount.path) == mount and mount.is_dead():
            try:
                mount.clear()
            except Failure as failure:
                log.warning("%s", failure)
