"""Puts the wrappers that a mount's options call for around the sandbox's filesystem."""

from pathlib import Path

import trio

from sandboxmount import vfs
from sandboxmount.common import directories
from sandboxmount.daemon.attach import AttachedSandbox
from sandboxmount.daemon.config import MountConfig
from sandboxmount.wrappers.git import wrap_for_git
from sandboxmount.wrappers.local import LocalDirectories


def wrap(attached: AttachedSandbox, config: MountConfig, nursery: trio.Nursery) -> vfs.Filesystem:
    """The filesystem that the kernel is to see."""
    fs: vfs.Filesystem = attached.fs
    settings = config.settings
    if store := local_store(attached):
        directories.make_private(store.parent)
        directories.make_private(store)
        fs = LocalDirectories(fs, settings.local_names, store, nursery, raw_symlinks=settings.raw_symlinks)
    if config.supports_git:  # It is outermost, so that git sees the stored target of a link into a local directory.
        fs = wrap_for_git(fs, root=attached.fs.root, mountpoint=bytes(config.mountpoint))
    return fs


def local_store(attached: AttachedSandbox) -> Path | None:
    """Where the mount keeps its local directories, if it has `--local`."""
    if not attached.settings.local_names:
        return None
    return directories.local_store(attached.sandbox.provider, attached.sandbox.id, attached.fs.root)
