"""Puts the wrappers that a mount's options call for around the sandbox's filesystem."""

from pathlib import Path
from typing import NamedTuple

import trio

from sandboxmount import vfs
from sandboxmount.common import directories
from sandboxmount.daemon.attach import AttachedSandbox
from sandboxmount.daemon.config import MountConfig
from sandboxmount.wrappers.git import wrap_for_git
from sandboxmount.wrappers.git.index_dates import IndexClock
from sandboxmount.wrappers.git.private_index import PrivateIndex
from sandboxmount.wrappers.inotify import Inotify
from sandboxmount.wrappers.links import StoredTargets
from sandboxmount.wrappers.local import LocalDirectories, is_local


class Wrapped(NamedTuple):
    fs: vfs.Filesystem  # The one that the kernel is to see.
    inotify: Inotify | None


def wrap(attached: AttachedSandbox, config: MountConfig, nursery: trio.Nursery) -> Wrapped:
    fs: vfs.Filesystem = attached.fs
    settings = config.settings
    if store := local_store(attached):
        directories.make_private(store.parent)
        directories.make_private(store)
        fs = LocalDirectories(fs, settings.local_names, store, nursery, raw_symlinks=settings.raw_symlinks)
    if not settings.raw_symlinks:  # It is outside, so that a link into a local directory is copied as stored.
        fs = StoredTargets(
            fs,
            root=attached.fs.root,
            mountpoint=bytes(config.mountpoint),
            is_local=is_local,
            # Such a link would get round noexec, and another user might be able to write to the program.
            shows_system_programs=config.kernel_options.isdisjoint({"noexec", "allow_other"}),
        )
    if config.supports_git:
        fs = wrap_for_git(fs, root=attached.fs.root, mountpoint=bytes(config.mountpoint))
        fs = PrivateIndex(fs, IndexClock(attached.fs.time_ns, lambda: attached.connection.is_offline, settings.ttl))
    if not config.raises_events or settings.read_only:  # The kernel refuses the calls that would raise them.
        return Wrapped(fs, None)
    inotify = Inotify(fs, attached.fs.follow_inodes, bytes(config.mountpoint))
    return Wrapped(inotify.fs, inotify)


def local_store(attached: AttachedSandbox) -> Path | None:
    """Where the mount keeps its local directories, if it has `--local`."""
    if not attached.settings.local_names:
        return None
    return directories.local_store(attached.source.provider, attached.source.sandbox, attached.fs.root)
