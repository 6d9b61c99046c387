"""Puts the wrappers that a mount's options call for around the sandbox's filesystem."""

import logging
import sys
from pathlib import Path
from typing import NamedTuple

import trio

from sandboxmount import vfs
from sandboxmount.common import directories
from sandboxmount.control import client, mount_table
from sandboxmount.daemon import identities, known_sources
from sandboxmount.daemon.attach import AttachedSandbox
from sandboxmount.daemon.config import MountConfig
from sandboxmount.history.history import History
from sandboxmount.wrappers.git.index_dates import IndexClock
from sandboxmount.wrappers.git.private_index import PrivateIndex
from sandboxmount.wrappers.guard import Guard
from sandboxmount.wrappers.inotify import Inotify
from sandboxmount.wrappers.links import StoredTargets
from sandboxmount.wrappers.local import LocalDirectories, is_local

log = logging.getLogger(__name__)


class Wrapped(NamedTuple):
    fs: vfs.Filesystem  # The one that the kernel is to see.
    guard: Guard
    inotify: Inotify | None
    history: History | None


def wrap(attached: AttachedSandbox, config: MountConfig, nursery: trio.Nursery) -> Wrapped:
    def refresh(path: bytes) -> None:
        attached.fs.refresh(attached.fs.root.rstrip(b"/") + path)

    fs: vfs.Filesystem = attached.fs
    settings, history = config.settings, _history(attached, config, nursery)
    if store := local_store(attached):
        directories.make_private(store.parent)
        if not (settings.read_only or _holds_anything(store)):
            _inherit_local_store(attached, store)
        directories.make_private(store)
        fs = LocalDirectories(
            fs, settings.local_names, store, nursery, raw_symlinks=settings.raw_symlinks, refresh=refresh
        )
    if not settings.raw_symlinks:  # It is outside, so that a link into a local directory is copied as stored.
        fs = StoredTargets(
            fs,
            root=attached.fs.root,
            mountpoint=bytes(config.mountpoint),
            is_local=is_local,
            # Such a link would get round noexec, and another user might be able to write to the program.
            shows_system_programs=config.kernel_options.isdisjoint({"noexec", "allow_other"}),
        )
    guard = _guard(fs, attached, config)
    fs = guard.fs
    if config.supports_git:
        fs = PrivateIndex(fs, IndexClock(attached.fs.time_ns, lambda: attached.connection.is_offline, settings.ttl))
    if not config.raises_events or settings.read_only:  # The kernel refuses the calls that would raise them.
        return Wrapped(fs, guard, None, history)
    inotify = Inotify(fs, attached.fs.follow_inodes, bytes(config.mountpoint))
    attached.fs.on_unseen_use(inotify.note_unseen_use)
    return Wrapped(inotify.fs, guard, inotify, history)


def _inherit_local_store(attached: AttachedSandbox, store: Path) -> None:
    """A container or host that was rebuilt under the same name keeps its local directories."""
    source = attached.source
    stores = [
        directories.local_store(source.provider, each, attached.fs.root) for each in identities.predecessors(source)
    ]
    if earlier := next(filter(_holds_anything, stores), None):
        in_use = {client.status_of(mount).get("local_store") for mount in mount_table.of_this_user()}
        if str(earlier) not in in_use:
            earlier.rename(store)
            log.info("moved the local directories of an earlier sandbox of this name to %s", store)


def _holds_anything(store: Path) -> bool:
    """A read-only mount leaves an empty one."""
    return any(store.glob("*"))


def _history(attached: AttachedSandbox, config: MountConfig, nursery: trio.Nursery) -> History | None:
    if config.history is None:
        return None
    source, root = attached.source, attached.fs.root
    directory = directories.history(source.provider, source.sandbox, root)
    known_sources.label_history(directory, source, root, config.source)
    history = History(attached.fs, directory, config.history)
    nursery.start_soon(history.run)
    return history


def _guard(fs: vfs.Filesystem, attached: AttachedSandbox, config: MountConfig) -> Guard:
    directories.make_private(directories.state())
    return Guard(
        fs,
        root=attached.fs.root,
        mountpoint=bytes(config.mountpoint),
        approvals=directories.git_approvals(attached.source.provider, attached.source.sandbox, attached.fs.root),
        stand_ins=directories.git_stand_ins(config.mountpoint),
        # A hook starts in the worktree, where Python must not look for modules.
        hook_command=[sys.executable, "-EP", "-m", "sandboxmount", "hook", str(config.mountpoint)],
        local_names=config.settings.local_names,
        is_local=is_local,
        sees_access=config.kernel_options.isdisjoint({"allow_other", "default_permissions"}),
    )


def local_store(attached: AttachedSandbox) -> Path | None:
    """Where the mount keeps its local directories, if it has `--local`."""
    if not attached.settings.local_names:
        return None
    return directories.local_store(attached.source.provider, attached.source.sandbox, attached.fs.root)
