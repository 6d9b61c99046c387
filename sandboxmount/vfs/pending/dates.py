"""Keeps the sandbox's dates for our writes in the order in which we made them.

The sandbox dates a write when it arrives, and one that nobody waits for can overtake another. A source file that was
edited after a build here would then look older than that build's output, so it is dated again.
"""

from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import NamedTuple

from sandboxmount.remote import Change, Op, Outcome, Version
from sandboxmount.vfs.cache import SMALL_FILE
from sandboxmount.vfs.outbox import Outbox, QueuedChange
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.records import Subjects
from sandboxmount.vfs.tree import Inode, Tree

# Small writes with no longer pause between them, as from `cp -r`, keep no order. That would double their cost.
_PAUSE_NS = 50 * 10**6
_STEP_NS = 1000
_MOST_WRITES = 20_000


class _Write(NamedTuple):
    made_ns: int
    number: int  # Its place in the queue, which may be that of an earlier write that it replaced.
    file: int
    inode: Inode | None  # None if no inode shows it.
    path: bytes
    version: Version


class DateOrder:
    def __init__(self, tree: Tree, outbox: Outbox, changes: Changes) -> None:
        self._tree = tree
        self._outbox = outbox
        self._changes = changes
        self._writes: dict[int, _Write] = {}  # By file id. Those delivered since there was last none to send.
        self._pins = ExitStack()  # Only its inode knows that a file's new date is our own doing.
        self._queued: list[QueuedChange] = []

    def on_delivered(self, queued: QueuedChange, outcome: Outcome, inode: Inode | None) -> None:
        change, file, stat = queued.change, queued.row.file, outcome.stat
        earlier = self._writes.pop(file, None)
        if stat is None or outcome.conflict:
            return
        if change.is_dated_on_arrival and change.mtime_ns and not queued.is_waited:
            self._writes[file] = _Write(change.mtime_ns, queued.number, file, inode, change.path, stat.version)
            if inode and not earlier:
                self._pins.enter_context(self._tree.holding(inode))
        elif earlier and earlier.version.has_contents_of(stat.version):
            self._writes[file] = earlier._replace(path=change.paths[-1], version=stat.version)

    def restore_if_idle(self) -> None:
        if len(self._writes) > _MOST_WRITES or not self._outbox.has_queued(lambda change: change.is_dated_on_arrival):
            self.restore()

    def restore(self) -> list[QueuedChange]:
        """Returns the changes that do so, until they have ended."""
        writes, self._writes = sorted(self._writes.values()), {}
        self._queued = [queued for queued in self._queued if not queued.has_ended]
        if misdated := _from_first_misdated(writes):
            date = max(self._tree.times.now_ns(), *(write.version.mtime_ns for write in writes))
            for count, write in enumerate(misdated, 1):
                with suppress(OSError):  # The journal is full, and the next write will say so.
                    self._date(write, date + count * _STEP_NS)
        self._pins.close()
        return self._queued

    def _date(self, write: _Write, mtime_ns: int) -> None:
        inode = write.inode
        path, base = (inode.path, inode.remote_version) if inode else (write.path, write.version)
        change = Change(Op.SETATTR, path, base=base, base_is_required=True, mtime_ns=mtime_ns, is_optional=True)
        if inode is None:
            self._queued.append(self._changes.submit_unshown(change, write.file, is_waited=False))
        elif inode.is_reachable and base.has_contents_of(write.version) and not self._changes.sets_mtime(inode):
            self._queued.append(self._changes.submit(change, Subjects(inode), None, is_waited=False))


def _from_first_misdated(writes: list[_Write]) -> list[_Write]:
    latest = before_pause = 0
    for index, (previous, write) in enumerate(pairwise(writes), 1):
        latest = max(latest, previous.version.mtime_ns)
        may_overtake = write.number < previous.number or previous.version.size > SMALL_FILE
        if may_overtake or write.made_ns - previous.made_ns > _PAUSE_NS:
            before_pause = latest
        if write.version.mtime_ns <= before_pause:
            return writes[index:]
    return []
