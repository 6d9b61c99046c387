"""The filesystem. It knows nothing of FUSE or of providers, so it runs unmounted, on any remote.

    api             the `Filesystem` protocol, which is all that `fuse` sees
    events          what is reported of the sandbox's changes
    filesystem      one sandbox's filesystem: `requests`, and what the daemon asks of it
    requests        the protocol's implementation, which hands each request to `calls`
    parts           puts the packages below together
    settings        what a user can choose
    git_files       which of git's files may be changed with no link, and what they mean
    git_index       the entries of git's index
    link_rule       the rule that no symlink leads out of the mount
    pins/           trees that are kept on this machine whole
    feed/           listing directories again unasked, and what has changed in them, for programs that watch
    calls/          the POSIX rules of each call
    leases/         what the kernel may keep for as long as the cache believes it
    saves/          which version each process has read, so that a save destroys nothing unseen
    locks/          `flock` and `fcntl` locks, which hold on both sides, and lock files
    pending/        our changes, until the sandbox has them
    staleness       the one path by which listings, contents, inodes and the kernel's caches become stale
    tree/ cache/ outbox/    what the kernel holds, what the sandbox has, and what is unsent; none imports another
    store/          the cache on local disk, which outlasts the mount

docs/internals/architecture.md follows a read and a write through them.
"""

from sandboxmount.vfs.api import ROOT, Filesystem, LinkTarget, NewAttributes
from sandboxmount.vfs.cache import RemoteFile
from sandboxmount.vfs.events import FileEvent
from sandboxmount.vfs.feed import Refresher, Sources, SubtreeFollower
from sandboxmount.vfs.filesystem import SandboxFilesystem, Status, open_filesystem
from sandboxmount.vfs.outbox import (
    DamagedRow,
    Journal,
    JournalBusy,
    JournalContents,
    JournalError,
    JournalRow,
    Origin,
    describe_changes,
    discard_unmounted,
    export_changes,
    list_unsent,
    requeue_parked,
)
from sandboxmount.vfs.pins import PinProgress, PinsTooLarge
from sandboxmount.vfs.settings import MIN_CACHE_SIZE, Settings
from sandboxmount.vfs.store import CacheDirectory, CachedSource, Record, Store
from sandboxmount.vfs.tree import Inode

__all__ = [
    "MIN_CACHE_SIZE",
    "ROOT",
    "CacheDirectory",
    "CachedSource",
    "DamagedRow",
    "FileEvent",
    "Filesystem",
    "Inode",
    "Journal",
    "JournalBusy",
    "JournalContents",
    "JournalError",
    "JournalRow",
    "LinkTarget",
    "NewAttributes",
    "Origin",
    "PinProgress",
    "PinsTooLarge",
    "Record",
    "Refresher",
    "RemoteFile",
    "SandboxFilesystem",
    "Settings",
    "Sources",
    "Status",
    "Store",
    "SubtreeFollower",
    "describe_changes",
    "discard_unmounted",
    "export_changes",
    "list_unsent",
    "open_filesystem",
    "requeue_parked",
]
