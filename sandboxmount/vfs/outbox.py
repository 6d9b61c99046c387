"""The only way that anything changes in the sandbox: a journalled queue, delivered in order."""

import errno
import logging
import math
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile
from typing import NoReturn, Protocol

import trio

from sandboxmount.remote import (
    ConnectionState,
    NoAnswer,
    Op,
    Outcome,
    Remote,
    Signal,
    backoff,
    new_change_id,
    os_error,
)
from sandboxmount.vfs import batches
from sandboxmount.vfs.backlog import Backlog, Ticket
from sandboxmount.vfs.claims import Claims
from sandboxmount.vfs.journal import JournalRow, is_spool_whole

log = logging.getLogger(__name__)

_GATHERING = 0.02  # How long a change that nobody waits for waits for company.
_COMMIT_PAUSE = 1.0  # Between tries at a journal that cannot be written.
_MOST_CHANGES = 10_000
_REMEMBERED_CONFLICTS = 100


class Listener(Protocol):
    def delivered(self, record: JournalRow, outcome: Outcome) -> None: ...

    def failed(self, record: JournalRow, error: OSError) -> None: ...


class Outbox:
    def __init__(self, remote: Remote, backlog: Backlog, listener: Listener, most_bytes: int) -> None:
        self.backlog = backlog
        self.conflicts: deque[bytes] = deque(maxlen=_REMEMBERED_CONFLICTS)
        self.mishaps = 0  # Changes that were parked or conflicted with nobody waiting.
        self._remote = remote
        self._listener = listener
        self._most_bytes = most_bytes
        self._flying: set[batches.Batch] = set()
        self._due = -math.inf  # When the queue is next looked at.
        self._held_until = -math.inf  # For changes that have had a setback.
        self._pauses = _pauses()
        self._setback: NoAnswer | None = None  # The latest.
        self._stirred = Signal()
        self._progress = Signal()

    def submit(self, record: JournalRow, waited: bool, superseded: Ticket | None = None) -> Ticket:
        """`superseded` was never sent, and carries this record from now on. Raises OSError, having done nothing."""
        if superseded:
            self.backlog.supersede(superseded, record)
        ticket = superseded or self.backlog.add(record, waited)
        if waited:
            self._hurry()
        else:
            self._stir(trio.current_time() + _GATHERING)
        return ticket

    def withdraw(self, tickets: Iterable[Ticket]) -> None:
        """These were never sent, and nothing else depends on them."""
        for ticket in tickets:
            self._unstage(ticket)
            self.backlog.withdraw(ticket)
            self._finish(ticket)
        self._commit()

    def retry(self, number: int, waited: bool) -> Ticket:
        ticket = self.backlog.unpark(number, waited)
        self._hurry()
        return ticket

    async def wait(self, tickets: Collection[Ticket]) -> None:
        """Until each has ended, well or badly. Raises NoAnswer if one gets no answer and stays queued."""
        before = [(ticket, ticket.setback) for ticket in tickets if not ticket.done]
        if before:
            self._hurry()
        for ticket, setback in before:
            await self._progress.until(lambda: ticket.done or ticket.setback is not setback)  # noqa: B023
            if not ticket.done and ticket.setback:
                raise ticket.setback

    async def wait_for_room(self) -> None:
        """Raises NoAnswer if the changes that take up the room are stuck."""
        queue = self.backlog.queue.values()
        while self._is_full():
            before = self._setback
            self._hurry()
            await self._progress.until(lambda: self._setback is not before or not self._is_full())  # noqa: B023
            if self._setback and self._is_too_much([ticket for ticket in queue if ticket.setback]):
                raise self._setback

    async def run(self) -> NoReturn:
        try:
            async with trio.open_nursery() as lanes:
                while True:
                    await self._wait_until_due()
                    if self.backlog.queue and await self._is_reachable():
                        self._launch(lanes)
                    self._commit()
        finally:
            self.backlog.commit()
        raise AssertionError

    def _is_full(self) -> bool:
        queue = self.backlog.queue.values()
        may_be = self.backlog.queued_bytes > self._most_bytes or len(queue) > _MOST_CHANGES
        return may_be and self._is_too_much(queue)

    def _is_too_much(self, tickets: Collection[Ticket]) -> bool:
        """The largest change is left out, so that one huge file stops nothing. So are those that hold their caller."""
        lengths = [ticket.length for ticket in tickets if not ticket.waited]
        return len(lengths) > _MOST_CHANGES or sum(lengths) - max(lengths, default=0) > self._most_bytes

    async def _wait_until_due(self) -> None:
        while trio.current_time() < self._due:
            with trio.move_on_at(self._due):
                await self._stirred.wait()
        self._due = self._held_until if self._is_holding else math.inf

    @property
    def _is_holding(self) -> bool:
        return self._held_until > trio.current_time()

    async def _is_reachable(self) -> bool:
        """In an outage no change sets out, so those that never left can still be merged or cancelled."""
        if not (self._is_link_up() or self._is_holding):
            with suppress(OSError):
                await self._remote.stat(self._remote.profile.root)  # Fails at once, unless a probe is overdue.
            if not self._is_link_up():
                self._set_back([], self._remote.connection.error())
        return self._is_link_up()

    def _is_link_up(self) -> bool:
        return self._remote.connection.state is ConnectionState.UP

    def _launch(self, lanes: trio.Nursery) -> None:
        is_holding = self._is_holding

        def is_held(ticket: Ticket) -> bool:
            return is_holding and not ticket.waited and ticket.setback is not None

        for batch in batches.choose(self.backlog.queue.values(), self._flying, self._remote.profile, is_held):
            self._flying.add(batch)
            for ticket in batch.tickets:
                ticket.in_flight = ticket.was_sent = True
            lanes.start_soon(self._deliver, batch)

    def _commit(self) -> None:
        if not self.backlog.commit():
            self._stir(trio.current_time() + _COMMIT_PAUSE)

    def _stir(self, due: float) -> None:
        if due < self._due:
            self._due = due
            self._stirred.notify()

    def _hurry(self) -> None:
        self._held_until = -math.inf
        self._stir(-math.inf)

    async def _deliver(self, batch: batches.Batch) -> None:
        records = [ticket.record for ticket in batch.tickets]
        try:
            outcomes = await self._apply(records)
        except NoAnswer as error:
            if any(ticket.waited for ticket in batch.tickets) and self._remote.connection.state is ConnectionState.DOWN:
                # A caller who is told of failure must not see the change happen after all.
                await trio.sleep_until(error.live_until)
            for ticket in batch.tickets:
                ticket.misses += 1
            self._set_back(batch.tickets, error)
        else:
            self._pauses = _pauses()
            for ticket, outcome in zip(batch.tickets, outcomes, strict=False):
                self._conclude(ticket, outcome)
        for ticket in batch.tickets:
            ticket.in_flight = False
        self._flying.remove(batch)
        self._commit()
        self._progress.notify()
        self._stir(-math.inf)

    async def _apply(self, records: list[JournalRow]) -> list[Outcome]:
        whole = next((at for at, each in enumerate(records) if not is_spool_whole(each.change, each.spool)), None)
        if whole == 0:
            return [Outcome(errno.ENODATA, reached_sandbox=False)]
        try:
            return await self._remote.apply([(record.change, record.spool) for record in records[:whole]])
        except NoAnswer:
            raise
        except Exception as error:
            if not isinstance(error, OSError):
                log.exception("delivering %s failed", os.fsdecode(records[0].change.path))
            raise NoAnswer(errno.EIO, str(error)) from error

    def _conclude(self, ticket: Ticket, outcome: Outcome) -> None:
        change = ticket.record.change
        if outcome.error:
            if outcome.reached_sandbox:
                change.id = new_change_id()  # The old one's receipt would answer a retry with the same error.
            self._fail(ticket, os_error(outcome.error))
            return
        self.backlog.acknowledge(ticket, outcome)
        if outcome.conflict and (copy := change.conflict_path):
            names = map(os.fsdecode, (change.paths[-1], copy))
            log.warning("%s changed in the sandbox too: your changes are in %s", *names)
            self.conflicts.append(copy)
            self.mishaps += not ticket.waited
        with _contained(ticket.record):
            self._listener.delivered(ticket.record, outcome)
        self._finish(ticket, os_error(errno.ESTALE) if outcome.conflict else None)

    def _set_back(self, tickets: list[Ticket], error: NoAnswer) -> None:
        """What nobody waits for is tried again later. A caller is told now, even one further down the queue."""
        self._setback, self._held_until = error, trio.current_time() + next(self._pauses)
        self._stir(self._held_until)
        self._progress.notify()
        if self._is_link_up():
            stuck = self._with_dependents(tickets, lambda ticket: True)
        else:
            stuck = [ticket for ticket in self.backlog.queue.values() if not ticket.in_flight or ticket in tickets]
        for ticket in stuck:
            ticket.setback = error
        for ticket in stuck:
            if ticket.waited and not ticket.done:
                self._fail(ticket, error)

    def _fail(self, culprit: Ticket, error: OSError) -> None:
        for ticket in self._with_dependents([culprit], _is_relied_on):
            record = ticket.record
            if not ticket.misses:  # Else the sandbox may be reading the staged bytes this very moment.
                self._unstage(ticket)
            if ticket.is_kept:
                reason = _explain(error) if ticket is culprit else f"it follows change {culprit.record.number}"
                self.backlog.park(ticket, reason)
                self.mishaps += not ticket.waited
                path = os.fsdecode(record.change.path)
                log.warning("parked change %d (%s %s): %s", record.number, record.change.op, path, reason)
            else:
                self.backlog.withdraw(ticket)
            with _contained(record):
                self._listener.failed(record, error)
            self._finish(ticket, error)

    def _with_dependents(self, tickets: list[Ticket], spreads: Callable[[Ticket], bool]) -> list[Ticket]:
        members, claims = set(tickets), Claims()
        found = []
        for ticket in dropwhile(lambda ticket: ticket not in members, self.backlog.queue.values()):
            if ticket in members or claims.meet(ticket.footprint):
                found.append(ticket)
                if spreads(ticket):
                    claims.add(ticket.footprint)
        return found

    def _unstage(self, ticket: Ticket) -> None:
        if ticket.record.spool:
            self._remote.abandon(ticket.record.spool)

    def _finish(self, ticket: Ticket, error: OSError | None = None) -> None:
        ticket.done, ticket.error = True, error
        self._progress.notify()


@contextmanager
def _contained(record: JournalRow) -> Iterator[None]:
    """A fault in showing one outcome must not end all delivery, and the mount with it."""
    try:
        yield
    except Exception:
        log.exception("showing the outcome for %s failed", os.fsdecode(record.change.path))


def _pauses() -> Iterator[float]:
    return backoff(0.1, 2.0)


def _is_relied_on(ticket: Ticket) -> bool:
    """Whether later changes were made in the belief that this one would happen, and need it."""
    return ticket.is_kept and ticket.record.change.op is not Op.SETATTR


def _explain(error: OSError) -> str:
    if error.errno == errno.ESTALE:
        return "the sandbox has changed the file since"
    if error.errno == errno.ENODATA:
        return "its bytes are missing from the journal"
    return error.strerror or str(error)
