"""Every change that the sandbox has not acknowledged, in memory and in the journal."""

import contextlib
import errno
import itertools
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from sandboxmount.remote import Op, Outcome, paths
from sandboxmount.vfs.claims import Footprint
from sandboxmount.vfs.journal import DamagedRow, Journal, JournalRow

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Ticket:
    """A queued change."""

    record: JournalRow
    waited: bool  # A caller will be told how it ends, so it must not outlive a failure.
    was_sent: bool = False  # So the sandbox may have applied it.
    in_flight: bool = False
    misses: int = 0  # Attempts that got no answer.
    setback: OSError | None = None  # Why its latest attempt, or that of a change ahead of it, got no answer.
    done: bool = False
    error: OSError | None = None
    footprint: Footprint = field(init=False)
    length: int = field(init=False)
    is_kept: bool = field(init=False)  # Journalled, and parked if it fails. If not, its caller has all there is.

    def __post_init__(self) -> None:
        self.is_kept = not self.waited or self.record.change.conflict_name is not None
        self.carry(self.record)

    def carry(self, record: JournalRow) -> None:
        self.record, self.footprint, self.length = record, Footprint(record), record.change.length


class Backlog:
    """Edits reach the journal together, at the next `add`, `supersede` or `commit`."""

    def __init__(self, journal: Journal | None) -> None:
        self.queue: dict[int, Ticket] = {}  # In the order of delivery.
        self.parked: dict[int, JournalRow | DamagedRow] = {}
        self.queued_bytes = 0
        self._journal = journal
        self._by_file = defaultdict[int, list[JournalRow]](list)
        self._edited: set[JournalRow] = set()
        self._removed: list[JournalRow | DamagedRow] = []
        self._is_unwritable = False
        records = journal.rows() if journal else []
        self.parked.update((row.number, row) for row in (journal.damaged_rows() if journal else ()))
        self._numbers = itertools.count(max([0, *self.parked, *(record.number for record in records)]) + 1)
        for record in records:
            self._index(record)
            if record.parked is None:
                self._enqueue(Ticket(record, waited=False, was_sent=True))
            else:
                self.parked[record.number] = record

    def new_spool(self) -> Path:
        assert self._journal is not None
        return self._journal.new_spool()

    def add(self, record: JournalRow, waited: bool) -> Ticket:
        """Numbers the record. Raises OSError, having done nothing."""
        record.number = next(self._numbers)
        ticket = Ticket(record, waited)
        if ticket.is_kept:
            self._save(record)
        self._index(record)
        return self._enqueue(ticket)

    def supersede(self, ticket: Ticket, record: JournalRow) -> None:
        """The ticket keeps its number, its place in line and its waiters. Raises OSError, having done nothing."""
        old = ticket.record
        record.number = old.number
        self._save(record)
        self._unindex(old)
        _remove_spool(old)
        self._index(record)
        self.queued_bytes += record.change.length - ticket.length
        ticket.carry(record)

    def acknowledge(self, ticket: Ticket, outcome: Outcome) -> None:
        """Other changes to the file were made against the same base as this one, and now follow on from it."""
        self.withdraw(ticket)
        record, change = ticket.record, ticket.record.change
        if outcome.stat and (outcome.applied_on_base or outcome.conflict):
            version = outcome.stat.version
            for other in self._by_file.get(record.file, ()):
                # An older, parked write stays good across a chmod or a rename. It must not replace newer bytes.
                if other.number < record.number and (change.op is Op.WRITE or other.change.op is not Op.WRITE):
                    continue
                if other.file == record.file and other.change.base == change.base:
                    other.change.base = version
                if other.replaced_file == record.file and other.change.replaces == change.base:
                    other.change.replaces = version
                self._touch(other)
        if outcome.conflict and change.conflict_name:
            self._follow_copy(record, change.conflict_name)

    def withdraw(self, ticket: Ticket) -> None:
        self._dequeue(ticket)
        self._unindex(ticket.record)
        if ticket.is_kept:
            self._removed.append(ticket.record)

    def park(self, ticket: Ticket, reason: str) -> None:
        self._dequeue(ticket)
        ticket.record.parked = reason
        self.parked[ticket.record.number] = ticket.record
        self._edited.add(ticket.record)

    def unpark(self, number: int, waited: bool) -> Ticket:
        record = self.parked.pop(number)
        assert isinstance(record, JournalRow), "a damaged row cannot be retried"
        record.parked = None
        self._edited.add(record)
        return self._enqueue(Ticket(record, waited, was_sent=True))

    def discard(self, number: int) -> None:
        record = self.parked.pop(number)
        if isinstance(record, JournalRow):
            self._unindex(record)
        self._removed.append(record)

    def commit(self) -> bool:
        """False if the journal cannot be written. The edits then wait, and receipts cover a crash meanwhile."""
        if not (self._edited or self._removed):
            return True
        try:
            try:
                self._save()
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                for record in self._removed:  # Their rows should go first, but these may be what fills the disk.
                    _remove_spool(record)
                self._save()
        except OSError as error:
            if not self._is_unwritable:
                log.warning("%s", error.strerror)
            self._is_unwritable = True
        return not self._is_unwritable

    def _save(self, *added: JournalRow) -> None:
        assert self._journal is not None
        self._journal.save(*self._edited, *added, removing=self._removed)
        for record in self._removed:
            _remove_spool(record)
        self._edited.clear()
        self._removed.clear()
        self._is_unwritable = False

    def _follow_copy(self, record: JournalRow, copy: bytes) -> None:
        """What was meant for the name goes to the copy, until a change takes the name away."""
        name = paths.split(record.change.paths[-1])[1]
        holder: JournalRow | None = record
        while holder:
            holder = self._redirect(holder, name, copy)

    def _redirect(self, holder: JournalRow, name: bytes, copy: bytes) -> JournalRow | None:
        """For the changes to one file that come after `holder`. Returns a rename that gives another file the name."""
        for other in self._by_file.get(holder.file, ()):
            change, is_replaced = other.change, other.file != holder.file
            path = change.destination if is_replaced else change.path
            if other.number <= holder.number or path is None or paths.split(path)[1] != name:
                continue
            path = paths.join(paths.parent(path), copy)  # A directory above it may have been renamed meanwhile.
            if is_replaced:
                change.destination = path
            else:
                change.path = path
            self._touch(other)
            if ticket := self.queue.get(other.number):
                ticket.carry(other)
            if change.op in (Op.RENAME, Op.UNLINK):
                return other if is_replaced else None
        return None

    def _touch(self, record: JournalRow) -> None:
        ticket = self.queue.get(record.number)
        if ticket is None or ticket.is_kept:
            self._edited.add(record)

    def _enqueue(self, ticket: Ticket) -> Ticket:
        self.queue[ticket.record.number] = ticket
        self.queued_bytes += ticket.length
        return ticket

    def _dequeue(self, ticket: Ticket) -> None:
        del self.queue[ticket.record.number]
        self.queued_bytes -= ticket.length

    def _index(self, record: JournalRow) -> None:
        for file in {record.file, record.replaced_file} - {0}:
            self._by_file[file].append(record)

    def _unindex(self, record: JournalRow) -> None:
        self._edited.discard(record)
        for file in {record.file, record.replaced_file} - {0}:
            self._by_file[file].remove(record)
            if not self._by_file[file]:
                del self._by_file[file]


def _remove_spool(record: JournalRow | DamagedRow) -> None:
    if record.spool:
        with contextlib.suppress(OSError):  # The journal's next opener sweeps up.
            record.spool.unlink()
