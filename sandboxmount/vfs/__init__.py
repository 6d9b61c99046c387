"""The filesystem: nodes, caches and the outbox. It knows nothing of FUSE, so it runs unmounted."""

from sandboxmount.vfs.attributes import NewAttributes
from sandboxmount.vfs.filesystem import Filesystem, Status, open_filesystem
from sandboxmount.vfs.intents import Place
from sandboxmount.vfs.journal import Journal, JournalBusy, JournalError, JournalRow, Origin, list_unsent
from sandboxmount.vfs.node import Handle, Node
from sandboxmount.vfs.settings import MIN_CACHE_SIZE, Settings
from sandboxmount.vfs.view import Attributes, DirectoryHandle

__all__ = [
    "MIN_CACHE_SIZE",
    "Attributes",
    "DirectoryHandle",
    "Filesystem",
    "Handle",
    "Journal",
    "JournalBusy",
    "JournalError",
    "JournalRow",
    "NewAttributes",
    "Node",
    "Origin",
    "Place",
    "Settings",
    "Status",
    "list_unsent",
    "open_filesystem",
]
