"""The filesystem: nodes, caches and the outbox. It knows nothing of FUSE, so it runs unmounted."""

from sandboxmount.vfs.attributes import NewAttributes
from sandboxmount.vfs.export import describe_changes, export_changes
from sandboxmount.vfs.filesystem import Filesystem, Status, open_filesystem
from sandboxmount.vfs.intents import Place
from sandboxmount.vfs.journal import (
    DamagedRow,
    Journal,
    JournalBusy,
    JournalContents,
    JournalError,
    JournalRow,
    Origin,
    list_unsent,
)
from sandboxmount.vfs.node import Handle, Node
from sandboxmount.vfs.settings import MIN_CACHE_SIZE, Settings
from sandboxmount.vfs.view import Attributes, DirectoryHandle

__all__ = [
    "MIN_CACHE_SIZE",
    "Attributes",
    "DamagedRow",
    "DirectoryHandle",
    "Filesystem",
    "Handle",
    "Journal",
    "JournalBusy",
    "JournalContents",
    "JournalError",
    "JournalRow",
    "NewAttributes",
    "Node",
    "Origin",
    "Place",
    "Settings",
    "Status",
    "describe_changes",
    "export_changes",
    "list_unsent",
    "open_filesystem",
]
