"""Every change that the sandbox has not acknowledged, in memory and in the journal."""

import itertools
import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from sandboxmount.remote import Change, Op, Outcome, paths
from sandboxmount.vfs.claims import Footprint
from sandboxmount.vfs.journal import Journal, Record

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Ticket:
    """A queued change."""

    record: Record
    waited: bool  # A caller will be told how it ends, so it must not outlive a failure.
    footprint: Footprint = field(init=False)
    was_sent: bool = False
    in_flight: bool = False
    setback: OSError | None = None  # Why its latest attempt, or that of a change ahead of it, got no answer.
    done: bool = False
    error: OSError | None = None

    def __post_init__(self) -> None:
        self.footprint = Footprint(self.record)

    @property
    def is_kept(self) -> bool:
        """Whether it is journalled, and parked if it fails. If not, its caller has all there is to keep."""
        return not self.waited or self.record.change.conflict_name is not None


class Backlog:
    """Apart from `add`, edits reach the journal at the next `commit`."""

    def __init__(self, journal: Journal | None) -> None:
        self.queue: dict[int, Ticket] = {}  # In the order of delivery.
        self.parked: dict[int, Record] = {}
        self.queued_bytes = 0
        self._journal = journal
        self._by_file = defaultdict[int, list[Record]](list)
        self._edited: set[Record] = set()
        self._removed: list[Record] = []
        records = journal.records() if journal else []
        self._numbers = itertools.count(max((record.number for record in records), default=0) + 1)
        for record in records:
            self._index(record)
            if record.parked is None:
                self._enqueue(Ticket(record, waited=False, was_sent=True))
            else:
                self.parked[record.number] = record

    def new_spool(self) -> Path:
        assert self._journal is not None
        return self._journal.new_spool()

    def add(self, record: Record, waited: bool, superseded: Ticket | None = None) -> Ticket:
        """Numbers the record. It takes the place in line of a `superseded` one. Raises OSError, having done nothing."""
        assert self._journal is not None
        record.number = superseded.record.number if superseded else next(self._numbers)
        ticket = Ticket(record, waited)
        if ticket.is_kept:
            self._journal.save(record)
        if superseded:
            self.queued_bytes -= superseded.record.change.length
            self._unindex(superseded.record)
            _remove_spool(superseded.record)
        self._index(record)
        self._enqueue(ticket)
        return ticket

    def acknowledge(self, ticket: Ticket, outcome: Outcome) -> None:
        """Later changes to the file were made against the same base as this one, and now follow on from it."""
        self.withdraw(ticket)
        record, change = ticket.record, ticket.record.change
        if outcome.stat is None or not (outcome.based or outcome.conflict):
            return
        later = [other for other in self._by_file.get(record.file, ()) if other.number > record.number]
        for other in later:
            if other.file == record.file and other.change.base == change.base:
                other.change.base = outcome.stat.version
            if other.replaced_file == record.file and other.change.replaces == change.base:
                other.change.replaces = outcome.stat.version
            self._touch(other)
        if outcome.conflict:
            self._follow_copy(record, later)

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
        record.parked = None
        self._edited.add(record)
        return self._enqueue(Ticket(record, waited, was_sent=True))

    def discard(self, number: int) -> None:
        record = self.parked.pop(number)
        self._unindex(record)
        self._removed.append(record)

    def commit(self) -> None:
        """If the journal cannot be written, the edits wait for the next commit. Receipts cover a crash meanwhile."""
        if self._journal is None or not (self._edited or self._removed):
            return
        try:
            self._journal.save(*self._edited.difference(self._removed), removing=self._removed)
        except OSError as error:
            log.warning("%s", error.strerror)
            saved = False
        else:
            saved = True
        for record in self._removed:
            _remove_spool(record)
        if saved:
            self._edited.clear()
            self._removed.clear()

    def _follow_copy(self, record: Record, later: list[Record]) -> None:
        name, copy = paths.split(record.change.path)[1], record.change.conflict_name
        assert copy is not None
        for other in later:
            change = other.change
            path = change.path if other.file == record.file else change.destination
            if path is None or paths.split(path)[1] != name:
                continue
            if other.file == record.file:
                change.path = paths.join(paths.parent(path), copy)
            else:
                change.destination = paths.join(paths.parent(path), copy)
            if ticket := self.queue.get(other.number):
                ticket.footprint = Footprint(other)
            if change.op in (Op.RENAME, Op.UNLINK):
                return

    def _touch(self, record: Record) -> None:
        ticket = self.queue.get(record.number)
        if ticket is None or ticket.is_kept:
            self._edited.add(record)

    def _enqueue(self, ticket: Ticket) -> Ticket:
        self.queue[ticket.record.number] = ticket
        self.queued_bytes += ticket.record.change.length
        return ticket

    def _dequeue(self, ticket: Ticket) -> None:
        del self.queue[ticket.record.number]
        self.queued_bytes -= ticket.record.change.length

    def _index(self, record: Record) -> None:
        for file in {record.file, record.replaced_file} - {0}:
            self._by_file[file].append(record)

    def _unindex(self, record: Record) -> None:
        self._edited.discard(record)
        for file in {record.file, record.replaced_file} - {0}:
            self._by_file[file].remove(record)
            if not self._by_file[file]:
                del self._by_file[file]


def is_spool_whole(change: Change, spool: Path | None) -> bool:
    """The journal does not sync spool files, so a power cut can leave one short."""
    try:
        return not change.extents or (spool is not None and os.path.getsize(spool) >= change.extents[-1][1])
    except OSError:
        return False


def _remove_spool(record: Record) -> None:
    if record.spool:
        record.spool.unlink(missing_ok=True)
