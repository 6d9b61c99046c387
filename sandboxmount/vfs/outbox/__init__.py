"""Keeps changes on disk until the sandbox has them, and sends them in order. It knows nothing of inodes or caches.

outbox         `Outbox`: the interface, and waiting for changes
queue          every unsent change, in memory and in the journal
queued_change  one of those, and how far it has got
sender         the loop that delivers them, and what a failure does
git_updates    delivering what git did under a lock that was granted here
ordering       which changes may travel together, or pass each other
failures       the log of copies that were kept, and of failures that no caller heard of
waiting        noticing when `--write-back` would help
syncer         the loop that syncs the journal to the disk
unsynced       what a power cut could still take, and the files that are kept because of that
recovery       what becomes of a write whose bytes are damaged, and of later changes
journal        the database and its directory
rows           a change as the database holds it
spool          the file that holds a write's bytes
checksum       the checksum of those bytes
disk           fsync, and the thread that waits for it
export         saving unsent changes as ordinary files
"""

from sandboxmount.vfs.outbox.disk import DiskSync
from sandboxmount.vfs.outbox.export import describe_changes, export_changes
from sandboxmount.vfs.outbox.failures import KeptCopy
from sandboxmount.vfs.outbox.journal import (
    Journal,
    JournalBusy,
    JournalContents,
    JournalError,
    Origin,
    list_unsent,
)
from sandboxmount.vfs.outbox.outbox import Outbox
from sandboxmount.vfs.outbox.queue import discard_unmounted, requeue_parked
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange
from sandboxmount.vfs.outbox.rows import DamagedRow, JournalRow
from sandboxmount.vfs.outbox.spool import Spool
from sandboxmount.vfs.outbox.waiting import WRITE_BACK_ADVICE

__all__ = [
    "WRITE_BACK_ADVICE",
    "ChangeState",
    "DamagedRow",
    "DiskSync",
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
