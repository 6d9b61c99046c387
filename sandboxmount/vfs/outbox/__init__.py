"""Keeps changes on disk until the sandbox has them, and sends them in order. It knows nothing of inodes or caches.

outbox         `Outbox`: the interface, and waiting for changes
queue          every unsent change, in memory and in the journal
queued_change  one of those, and how far it has got
sender         the loop that delivers them, and what a failure does
ordering       which changes may travel together, or pass each other
failures       the log of copies that were kept, and of failures that no caller heard of
journal        the format on disk
spool          the file that holds a write's bytes
export         saving unsent changes as ordinary files
"""

from sandboxmount.vfs.outbox.export import describe_changes, export_changes
from sandboxmount.vfs.outbox.failures import KeptCopy
from sandboxmount.vfs.outbox.journal import (
    DamagedRow,
    Journal,
    JournalBusy,
    JournalContents,
    JournalError,
    JournalRow,
    Origin,
    list_unsent,
)
from sandboxmount.vfs.outbox.outbox import Outbox
from sandboxmount.vfs.outbox.queue import discard_unmounted, requeue_parked
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange
from sandboxmount.vfs.outbox.spool import Spool

__all__ = [
    "ChangeState",
    "DamagedRow",
    "Journal",
    "JournalBusy",
    "JournalContents",
    "JournalError",
    "JournalRow",
    "KeptCopy",
    "Origin",
    "Outbox",
    "QueuedChange",
    "Spool",
    "describe_changes",
    "discard_unmounted",
    "export_changes",
    "list_unsent",
    "requeue_parked",
]
