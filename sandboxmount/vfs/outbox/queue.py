"""Every change that the sandbox has not acknowledged, in memory and in the journal."""

import contextlib
import errno
import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sandboxmount.remote import Change, Op, Outcome, Version, new_change_id, os_error, paths
from sandboxmount.vfs.outbox.journal import DamagedRow, Journal, JournalRow
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange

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

    def __init__(self, journal: Journal | None) -> None:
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
        self._numbers = itertools.count(max([0, *self._damaged, *(row.number for row in rows)]) + 1)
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
        """Those of the numbers that name a parked change which can be sent, in order."""
        return sorted(self._parked.keys() & numbers)

    def new_spool_path(self) -> Path:
        assert self._journal is not None
        return self._journal.new_spool()

    def add(self, change: Change, file: int, replaced_file: int, spool: Path | None, is_waited: bool) -> QueuedChange:
        """Raises OSError, having done nothing."""
        queued = QueuedChange(JournalRow(next(self._numbers), change, file, replaced_file, spool), is_waited)
        if queued.is_journalled:
            self.save(queued.row)
        self._enqueue(queued)
        return queued

    def replace(self, queued: QueuedChange, change: Change, spool: Path | None) -> None:
        """It keeps its number, its place in line and its waiters. Raises OSError, having done nothing."""
        old = queued.row
        row = JournalRow(old.number, change, old.file, old.replaced_file, spool)
        self.save(row)
        if old.spool != spool:
            _remove_spool(old)
        self.queued_bytes += change.length - queued.length
        queued.set_row(row)

    def acknowledge(self, delivered: Sequence[tuple[QueuedChange, Outcome]]) -> None:
        """Other changes to a file were made against the same base as a delivered one, and now follow on from it.

        This takes a whole batch, so that each of those is rewritten once however many came before it.
        """
        steps = defaultdict[int, list[_VersionStep]](list)
        for queued, outcome in delivered:
            self._advance(queued, steps)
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

    def park(self, queued: QueuedChange, error: OSError, reason: str) -> None:
        self._dequeue(queued, ChangeState.PARKED, error)
        self._parked[queued.number] = queued
        queued.row = self._edited[queued.number] = replace(queued.row, parked=reason)

    def retry(self, number: int, *, is_waited: bool = False, path: bytes | None = None) -> QueuedChange:
        """Queue a parked change again, with a new path if its file has been renamed meanwhile."""
        row = self._parked.pop(number).row
        row = self._edited[number] = replace(row, change=replace(row.change, path=path or row.change.path), parked=None)
        queued = QueuedChange(row, is_waited, ChangeState.UNANSWERED)
        self._enqueue(queued)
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
                    _remove_spool(row)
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
            _remove_spool(row)
        self._edited.clear()
        self._removed.clear()
        self._is_unwritable = False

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
        in_use = {queued.row.spool for queued in changes.values()} | {row.spool for row in self._removed}
        orphans = set(self._journal.spool_files()) - in_use - set(draft_spools)
        assert not orphans, f"nothing owns {orphans}"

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
    queue.save()


def discard_unmounted(journal: Journal, numbers: Iterable[int]) -> None:
    """With no mount to send them, queued changes can be discarded as well as parked ones. Raises OSError."""
    queue = Queue(journal)
    for number in numbers:
        if not queue.discard(number) and number in queue.queued:
            queue.drop(queue.queued[number])
    queue.save()


def _after_steps(version: Version | None, row: JournalRow, steps: Iterable[_VersionStep]) -> Version | None:
    for step in steps:
        # An older, parked write stays good across a chmod or a rename. It must not replace newer bytes.
        if version == step.old and (row.number > step.number or (row.change.op is Op.WRITE and not step.is_write)):
            version = step.new
    return version


def _remove_spool(row: JournalRow | DamagedRow) -> None:
    if row.spool:
        with contextlib.suppress(OSError):  # The journal's next opener removes it.
            row.spool.unlink()
