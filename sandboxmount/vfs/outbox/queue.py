"""Every change that the sandbox has not acknowledged, in memory and in the journal."""

import errno
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sandboxmount.remote import Change, Op, Outcome, Version, new_change_id, os_error, paths
from sandboxmount.vfs.outbox.journal import Journal
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange
from sandboxmount.vfs.outbox.recovery import FOLLOWS_DAMAGE
from sandboxmount.vfs.outbox.rows import DamagedRow, Fallback, JournalRow
from sandboxmount.vfs.outbox.spool import Spool
from sandboxmount.vfs.outbox.unsynced import Unsynced, remove_spools

log = logging.getLogger(__name__)


class _VersionStep(NamedTuple):
    """A delivered change took its file from one version to the next."""

    number: int
    is_write: bool
    old: Version
    new: Version


class Queue:
    """The only writer of the journal. Edits reach it together, at the next `add`, `replace` or `commit`.

    A `Change` never alters. When its base, path or id must move, the queue gives its `QueuedChange` a new one.
    """

    def __init__(self, journal: Journal | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.queued: dict[int, QueuedChange] = {}  # By number, in the order of delivery.
        self.queued_bytes = 0
        self._journal = journal
        self._parked: dict[int, QueuedChange] = {}
        self._damaged = {row.number: row for row in journal.damaged_rows()} if journal else {}
        self._by_file = defaultdict[int, dict[int, QueuedChange]](dict)  # Queued and parked ones, by number.
        self._edited: dict[int, JournalRow] = {}
        self._removed: list[JournalRow | DamagedRow] = []
        self._is_unwritable = False
        rows = journal.rows() if journal else []
        self.unsynced = Unsynced(rows, clock)
        self._last_number = max([0, *self._damaged, *(row.number for row in rows)])
        for row in rows:
            if row.parked is None:
                self._enqueue(QueuedChange(row, is_waited=False, state=ChangeState.UNANSWERED))
            else:
                self._parked[row.number] = QueuedChange(row, is_waited=False, state=ChangeState.PARKED)
                self._index(self._parked[row.number])

    @property
    def parked_count(self) -> int:
        return len(self._parked) + len(self._damaged)

    def retryable(self, numbers: Iterable[int]) -> list[int]:
        """Those of the numbers that name a parked change which can be sent, in order.

        One that follows a damaged write could destroy good data, so the user must first discard that write.
        """
        found = sorted(self._parked.keys() & numbers)
        if any(parked.row.is_damaged for parked in self._parked.values()):
            return [number for number in found if self._parked[number].row.parked != FOLLOWS_DAMAGE]
        return found

    def new_spool_path(self) -> Path:
        assert self._journal is not None
        return self._journal.new_spool()

    def add(self, change: Change, file: int, replaced_file: int, spool: Spool | None, is_waited: bool) -> QueuedChange:
        """Raises OSError, having done nothing."""
        self._last_number += 1
        queued = QueuedChange(_new_row(self._last_number, change, file, replaced_file, spool), is_waited)
        if queued.is_journalled:
            self.save(queued.row)
            self.unsynced.note_contents(queued.row)
        self._enqueue(queued)
        return queued

    def replace(self, queued: QueuedChange, change: Change, spool: Spool | None) -> None:
        """It keeps its number, its place in line and its waiters. Raises OSError, having done nothing."""
        old, fallbacks = queued.row, queued.row.fallbacks
        if change.append:  # If a power cut brings back the shorter append, the receipt of this one must answer it.
            change = replace(change, id=old.change.id)
        if not self.unsynced.is_fresh(old.number):
            fallbacks = (Fallback(old.change, old.spool, old.checksum, self._last_number), *fallbacks)
        row = replace(_new_row(old.number, change, old.file, old.replaced_file, spool), fallbacks=fallbacks)
        self.save(row)
        self.unsynced.note_contents(row)
        remove_spools(old.spools - row.spools)
        self.queued_bytes += change.length - queued.length
        queued.set_row(row)

    def acknowledge(self, delivered: Sequence[tuple[QueuedChange, Outcome]]) -> None:
        """Other changes to a file were made against the same base as a delivered one, and now follow on from it.

        This takes a whole batch, so that each of those is rewritten once however many came before it.
        """
        steps = defaultdict[int, list[_VersionStep]](list)
        for queued, outcome in delivered:
            self._advance(queued, steps)
            if queued.is_journalled:
                self.unsynced.note_delivery(queued.row)
            self._remove(queued, ChangeState.DELIVERED, os_error(errno.ESTALE) if outcome.conflict else None)
            change = queued.change
            if change.base and outcome.stat and (outcome.applied_on_base or outcome.conflict):
                step = _VersionStep(queued.number, change.op is Op.WRITE, change.base, outcome.stat.version)
                steps[queued.row.file].append(step)
        for other in {other for file in steps for other in self._by_file.get(file, {}).values()}:
            self._advance(other, steps)
        for queued, outcome in delivered:
            if outcome.conflict and queued.change.conflict_name:
                self._follow_copy(queued, queued.change.conflict_name)

    def renew_id(self, queued: QueuedChange) -> None:
        self._edit(queued, replace(queued.change, id=new_change_id()))

    def drop(self, queued: QueuedChange, error: OSError | None = None) -> None:
        self._remove(queued, ChangeState.DROPPED, error)
        if queued.is_journalled:
            self.unsynced.note_edit()

    def park(self, queued: QueuedChange, error: OSError, reason: str) -> None:
        self._dequeue(queued, ChangeState.PARKED, error)
        self._parked[queued.number] = queued
        queued.row = self._edited[queued.number] = replace(queued.row, parked=reason)
        self.unsynced.note_edit()

    def retry(
        self, number: int, *, is_waited: bool = False, path: bytes | None = None, is_by_user: bool = True
    ) -> QueuedChange:
        """Queue a parked change again, with a new path if its file has been renamed meanwhile."""
        row = self._parked.pop(number).row
        change = replace(row.change, path=path or row.change.path)
        if change.lock and is_by_user:
            change = replace(change, lock=change.lock._replace(may_take_again=True))
        row = self._edited[number] = replace(row, change=change, parked=None)
        queued = QueuedChange(row, is_waited, ChangeState.UNANSWERED)
        self._enqueue(queued)
        self.unsynced.note_edit()
        return queued

    def discard(self, number: int) -> bool:
        """False if no parked change has the number."""
        if damaged := self._damaged.pop(number, None):
            self._removed.append(damaged)
        elif parked := self._parked.pop(number, None):
            self._unindex(parked)
            self._removed.append(parked.row)
        else:
            return False
        self.unsynced.note_edit()
        return True

    def commit(self) -> bool:
        """False if the journal cannot be written. The edits then wait, and receipts cover a crash meanwhile."""
        if not (self._edited or self._removed):
            return True
        try:
            try:
                self.save()
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                for row in self._removed:  # Their rows should go first, but these may be what fills the disk.
                    remove_spools(row.spools)
                remove_spools(self.unsynced.retired)
                self.save()
        except OSError as error:
            if not self._is_unwritable:
                log.warning("%s", error.strerror)
            self._is_unwritable = True
        return not self._is_unwritable

    def save(self, *added: JournalRow) -> None:
        """Write the edits so far, and these rows. Raises OSError."""
        assert self._journal is not None
        self._journal.save(*self._edited.values(), *added, removing=self._removed)
        for row in self._removed:
            self.unsynced.release(row)
        self._edited.clear()
        self._removed.clear()
        self._is_unwritable = False

    @contextmanager
    def syncing(self) -> Iterator[set[Path]]:
        """The block passes what this yields to `Journal.sync`. The queue may change meanwhile. Raises OSError."""
        if self._edited or self._removed:
            self.save()
        with self.unsynced.syncing() as spools:
            yield spools
        self._drop_needless_fallbacks()

    def sync_now(self) -> None:
        """This blocks. Raises OSError."""
        assert self._journal is not None
        with self.syncing() as spools:
            self._journal.sync(spools)

    def check_invariants(self, draft_spools: Collection[Path]) -> None:
        changes = self.queued | self._parked
        assert self.queued_bytes == sum(queued.change.length for queued in self.queued.values())
        assert not any(queued.has_ended for queued in self.queued.values())
        assert {queued for file in self._by_file.values() for queued in file.values()} <= set(changes.values())
        if self._journal is None or self._damaged:
            return
        stored = {row.number: row for row in self._journal.rows()} | self._edited
        for row in self._removed:
            stored.pop(row.number, None)
        journalled = {number: queued.change for number, queued in changes.items() if queued.is_journalled}
        assert {number: row.change for number, row in stored.items()} == journalled, "the journal and queue differ"
        rows = [queued.row for queued in changes.values()] + self._removed
        in_use = {spool for row in rows for spool in row.spools} | self.unsynced.retired
        orphans = set(self._journal.spool_files()) - in_use - set(draft_spools)
        assert not orphans, f"nothing owns {orphans}"

    def _drop_needless_fallbacks(self) -> None:
        """A sync has succeeded. A row that was replaced meanwhile still needs its newest fallback, which it covered."""
        for queued in (self.queued | self._parked).values():
            old = queued.row
            needed = old.fallbacks[:1] if self.unsynced.is_fresh(old.number) else ()
            if needed != old.fallbacks:
                queued.row = self._edited[old.number] = replace(old, fallbacks=needed)
                remove_spools(old.spools - queued.row.spools)
        self.commit()

    def _advance(self, queued: QueuedChange, steps: dict[int, list[_VersionStep]]) -> None:
        row, change = queued.row, queued.change
        base = _after_steps(change.base, row, steps.get(row.file, ()))
        replaces = _after_steps(change.replaces, row, steps.get(row.replaced_file, ()))
        if (base, replaces) != (change.base, change.replaces):
            self._edit(queued, replace(change, base=base, replaces=replaces))

    def _follow_copy(self, conflicted: QueuedChange, copy: bytes) -> None:
        """What was meant for the name goes to the conflict copy, until a change takes the name away."""
        name = paths.split(conflicted.change.paths[-1])[1]
        holder: JournalRow | None = conflicted.row
        while holder:
            holder = self._redirect(holder, name, copy)

    def _redirect(self, holder: JournalRow, name: bytes, copy: bytes) -> JournalRow | None:
        """For the changes to one file that come after `holder`. Returns a rename that gives another file the name."""
        for other in self._by_file.get(holder.file, {}).values():
            change, is_replaced = other.change, other.row.file != holder.file
            path = change.destination if is_replaced else change.path
            if other.number <= holder.number or path is None or paths.split(path)[1] != name:
                continue
            path = paths.join(paths.parent(path), copy)  # A directory above it may have been renamed meanwhile.
            change = replace(change, expects=None, linked_inode=0)  # The copy is ours alone.
            self._edit(other, replace(change, destination=path) if is_replaced else replace(change, path=path))
            other.set_row(other.row)
            if change.op in (Op.RENAME, Op.UNLINK):
                return other.row if is_replaced else None
        return None

    def _edit(self, queued: QueuedChange, change: Change) -> None:
        queued.row = replace(queued.row, change=change)
        if queued.is_journalled:
            self._edited[queued.number] = queued.row

    def _enqueue(self, queued: QueuedChange) -> None:
        self.queued[queued.number] = queued
        self.queued_bytes += queued.length
        self._index(queued)

    def _dequeue(self, queued: QueuedChange, state: ChangeState, error: OSError | None) -> None:
        del self.queued[queued.number]
        self.queued_bytes -= queued.length
        queued.state, queued.error = state, error

    def _remove(self, queued: QueuedChange, state: ChangeState, error: OSError | None) -> None:
        self._dequeue(queued, state, error)
        self._unindex(queued)
        if queued.is_journalled:
            self._removed.append(queued.row)

    def _index(self, queued: QueuedChange) -> None:
        for file in queued.touched.files:
            self._by_file[file][queued.number] = queued

    def _unindex(self, queued: QueuedChange) -> None:
        self._edited.pop(queued.number, None)
        for file in set(queued.touched.files):
            del self._by_file[file][queued.number]
            if not self._by_file[file]:
                del self._by_file[file]


def requeue_parked(journal: Journal, numbers: Iterable[int]) -> None:
    """Queue parked changes for the next mount. Raises OSError."""
    queue = Queue(journal)
    for number in queue.retryable(numbers):
        queue.retry(number)
    queue.sync_now()


def discard_unmounted(journal: Journal, numbers: Iterable[int]) -> None:
    """With no mount to send them, queued changes can be discarded as well as parked ones. Raises OSError."""
    queue = Queue(journal)
    for number in numbers:
        if not queue.discard(number) and number in queue.queued:
            queue.drop(queue.queued[number])
    queue.sync_now()


def _new_row(number: int, change: Change, file: int, replaced_file: int, spool: Spool | None) -> JournalRow:
    path, checksum = (spool.path, spool.checksum(change.extents)) if spool else (None, None)
    return JournalRow(number, change, file, replaced_file, path, checksum=checksum)


def _after_steps(version: Version | None, row: JournalRow, steps: Iterable[_VersionStep]) -> Version | None:
    for step in steps:
        # An older, parked write stays good across a chmod or a rename. It must not replace newer bytes.
        if version == step.old and (row.number > step.number or (row.change.op is Op.WRITE and not step.is_write)):
            version = step.new
    return version
