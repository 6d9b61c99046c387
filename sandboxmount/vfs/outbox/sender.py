"""The loop that delivers queued changes, and decides what becomes of one that fails or gets no answer."""

import errno
import logging
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile, islice, takewhile
from typing import NoReturn, Protocol

import trio

from sandboxmount.remote import ConnectionState, NoAnswer, Op, Outcome, Remote, Signal, backoff, os_error, rule
from sandboxmount.vfs.outbox.failures import FailureLog
from sandboxmount.vfs.outbox.git_updates import GitUpdate
from sandboxmount.vfs.outbox.ordering import Batch, choose_batches, with_dependents
from sandboxmount.vfs.outbox.queue import Queue
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange
from sandboxmount.vfs.outbox.recovery import BYTES_DAMAGED
from sandboxmount.vfs.outbox.spool import is_spool_long_enough

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.02  # A change that nobody waits for is held this long, so that others can share its request.
_BUSY_GATHER_SECONDS = 0.06  # Likewise while others are on their way. Each request costs as much as ten changes.
_SAVE_SECONDS = 5.0  # From an editor's moving a file out of the way until it has closed the new one.
_LOCK_LOST = "it was made under a lock that the sandbox does not hold for it"
_COMMIT_PAUSE = 1.0  # Between tries at a journal that cannot be written.


class Listener(Protocol):
    """Hears how each change ends, before any caller who waits for it goes on."""

    def on_delivered(self, queued: QueuedChange, outcome: Outcome) -> None: ...

    def on_batch_delivered(self) -> None:
        """The journal still has the batch's changes, and is about to lose them."""

    def on_failed(self, queued: QueuedChange, error: OSError) -> None: ...


class Sender:
    """A change that gets no answer is sent again only if nobody waits for it. One that is refused never is."""

    def __init__(self, remote: Remote, queue: Queue, failures: FailureLog) -> None:
        self.progress = Signal()  # Notified when a change ends, or gets no answer.
        self.last_no_answer: NoAnswer | None = None
        self._remote = remote
        self._queue = queue
        self._failures = failures
        self._listener: Listener
        self._sending: set[Batch] = set()
        self._due = -math.inf  # When the queue is next looked at.
        self._rescheduled = Signal()
        self._submitted = Signal()
        self._held_until = -math.inf  # Changes that got no answer are not sent again before this.
        self._pauses = _pauses()
        self._is_failing = False  # The last reply held an error or a conflict.

    def send_soon(self) -> None:
        self._submitted.notify()
        self._schedule(trio.current_time() + (_BUSY_GATHER_SECONDS if self._sending else _GATHER_SECONDS))

    def send_now(self) -> None:
        self._submitted.notify()
        self._held_until = -math.inf
        self._schedule(-math.inf)

    def commit(self) -> None:
        if not self._queue.commit():
            self._schedule(trio.current_time() + _COMMIT_PAUSE)

    def drop_staged_bytes(self, queued: QueuedChange) -> None:
        if queued.row.spool:
            self._remote.abandon(queued.row.spool)

    def fail(self, first: QueuedChange, error: OSError, among: list[QueuedChange] | None = None) -> None:
        """End the change, and those that depend on it. `among` holds all of those, and saves searching the queue."""
        queue = self._queue.queued.values() if among is None else (each for each in among if not each.has_ended)
        for queued in with_dependents(queue, [first], _is_relied_on):
            if not queued.unanswered_tries:  # Otherwise the sandbox may be reading the staged bytes this very moment.
                self.drop_staged_bytes(queued)
            if queued.is_journalled and not queued.change.is_optional:
                reason = _explain(error) if queued is first else f"it follows change {first.number}"
                self._queue.park(queued, error, reason)
                self._failures.add(queued)
                path = os.fsdecode(queued.change.path)
                log.warning("parked change %d (%s %s): %s", queued.number, queued.change.op, path, reason)
            else:
                self._queue.drop(queued, error)
            with _logging_faults(queued):
                self._listener.on_failed(queued, error)

    async def run(self, listener: Listener) -> NoReturn:
        self._listener = listener
        try:
            async with trio.open_nursery() as requests:
                while True:
                    await self._wait_until_due()
                    if self._queue.queued and await self._is_reachable():
                        self._start_batches(requests)
                    self.commit()
        finally:
            self._queue.commit()
        raise AssertionError

    @property
    def _is_holding(self) -> bool:
        return self._held_until > trio.current_time()

    @property
    def _is_connection_up(self) -> bool:
        return self._remote.connection.state is ConnectionState.UP

    def _schedule(self, due: float) -> None:
        if due < self._due:
            self._due = due
            self._rescheduled.notify()

    async def _wait_until_due(self) -> None:
        while trio.current_time() < self._due:
            with trio.move_on_at(self._due):
                await self._rescheduled.wait()
        self._due = self._held_until if self._is_holding else math.inf

    async def _is_reachable(self) -> bool:
        """In an outage no change is sent, so those that never left can still be replaced or cancelled."""
        if not (self._is_connection_up or self._is_holding):
            with suppress(OSError):
                await self._remote.stat(self._remote.profile.root)  # It fails at once, unless a probe is overdue.
            if not self._is_connection_up:
                self._note_no_answer([], self._remote.connection.error())
        return self._is_connection_up

    def _start_batches(self, requests: trio.Nursery) -> None:
        is_holding = self._is_holding

        def is_held(queued: QueuedChange) -> bool:
            return is_holding and not queued.is_waited and queued.last_no_answer is not None

        queue, profile = self._queue.queued.values(), self._remote.profile
        for batch in choose_batches(queue, self._sending, profile, is_held, independent_only=self._is_failing):
            self._sending.add(batch)
            for queued in batch.changes:
                queued.state = ChangeState.SENDING
            requests.start_soon(self._deliver, batch)

    async def _deliver(self, batch: Batch) -> None:
        try:
            outcomes = await self._apply(batch)
        except NoAnswer as error:
            if any(queued.is_waited for queued in batch.changes):
                # A caller who is told of failure must not see the change happen after all.
                await trio.sleep_until(error.live_until)
            for queued in batch.changes:
                queued.state, queued.live_until = ChangeState.UNANSWERED, max(queued.live_until, error.live_until)
                queued.unanswered_tries += 1
            self._note_no_answer(batch.changes, error)
        else:
            self._pauses = _pauses()
            for queued, outcome in zip(batch.changes, outcomes, strict=False):
                if not queued.is_waited and rule.may_give_way(queued.change, outcome):
                    await self._wait_for_successor(queued)
            self._is_failing = any(outcome.error or outcome.conflict for outcome in outcomes)
            for queued in batch.changes[len(outcomes) :]:  # The sandbox stops at an error or a conflict.
                queued.state = ChangeState.UNANSWERED
            self._take_outcomes(list(zip(batch.changes, outcomes, strict=False)))
        self._sending.remove(batch)
        self.commit()
        self.progress.notify()
        self._schedule(-math.inf)

    async def _apply(self, batch: Batch) -> list[Outcome]:
        undamaged = list(takewhile(_has_its_bytes, batch.changes))
        if not undamaged:
            return [Outcome(errno.ENODATA, reached_sandbox=False)]
        if (first := undamaged[0]).change.expects:
            return [await GitUpdate(self._remote, first.change, first.row.spool).deliver()]
        # One that must take its lock may need our release of that, which follows the answer to those before it.
        may_lock = first.change.takes_lock
        plain = takewhile(lambda each: not each.change.expects and (may_lock or not each.change.takes_lock), undamaged)
        changes = [(queued.change, queued.row.spool) for queued in plain]
        return await self._remote.apply(changes, are_independent=batch.is_independent)

    def _take_outcomes(self, answered: list[tuple[QueuedChange, Outcome]]) -> None:
        delivered = [(queued, outcome) for queued, outcome in answered if not outcome.error]
        self._queue.acknowledge(delivered)
        for queued, outcome in delivered:
            self._log_copies(queued, outcome)
            with _logging_faults(queued):
                self._listener.on_delivered(queued, outcome)
        if delivered:
            with _logging_faults(delivered[-1][0]):
                self._listener.on_batch_delivered()
        failed = [queued for queued, outcome in answered if outcome.error and not self._give_way(queued, outcome)]
        affected = with_dependents(self._queue.queued.values(), failed, _is_relied_on) if failed else []
        for queued, outcome in answered:
            if outcome.error and not queued.has_ended:
                if outcome.reached_sandbox:
                    self._queue.renew_id(queued)  # The old id's receipt would answer a retry with the same error.
                is_unlocked = outcome.error == errno.ENOLCK
                self.fail(queued, OSError(errno.EIO, _LOCK_LOST) if is_unlocked else os_error(outcome.error), affected)

    def _after(self, queued: QueuedChange) -> Iterator[QueuedChange]:
        return islice(dropwhile(lambda each: each is not queued, self._queue.queued.values()), 1, None)

    async def _wait_for_successor(self, refused: QueuedChange) -> None:
        """A refusal can come back while the editor is still writing the file that is to take the name."""
        with trio.move_on_at(refused.submitted_at + _SAVE_SECONDS):
            await self._submitted.until(
                lambda: any(refused.change.path in each.change.paths for each in self._after(refused))
            )

    def _give_way(self, refused: QueuedChange, outcome: Outcome) -> bool:
        """Drop a change that only made room for a save, unless its file is wanted under its new name."""
        if not rule.gives_way(refused.change, outcome, (each.change for each in self._after(refused))):
            return False
        removals = [each for each in self._after(refused) if each.row.file == refused.row.file]
        if any(each.change.op is not Op.UNLINK or each.change.path != refused.change.destination for each in removals):
            return False
        for queued in (*removals, refused):
            self._queue.drop(queued)
            with _logging_faults(queued):
                self._listener.on_failed(queued, os_error(outcome.error))
        return True

    def _log_copies(self, queued: QueuedChange, outcome: Outcome) -> None:
        change = queued.change
        self._failures.note_delivered(change)
        if outcome.conflict and (copy := change.conflict_path):
            names = map(os.fsdecode, (change.paths[-1], copy))
            log.warning("%s changed in the sandbox too: your changes are in %s", *names)
            self._failures.add(queued, copy)
        if outcome.kept_replaced and (copy := change.replaced_path):
            log.warning("a save replaced a version that its program had not read: that is in %s", os.fsdecode(copy))
            self._failures.add_replaced(copy)

    def _note_no_answer(self, changes: Collection[QueuedChange], error: NoAnswer) -> None:
        """What nobody waits for is tried again later. A caller is told now, even one further down the queue."""
        self.last_no_answer, self._held_until = error, trio.current_time() + next(self._pauses)
        self._schedule(self._held_until)
        self.progress.notify()
        queue = self._queue.queued.values()
        if self._is_connection_up:
            stuck = with_dependents(queue, changes, lambda queued: True, by_order=True)
        else:
            stuck = [queued for queued in queue if queued.state is not ChangeState.SENDING]
        for queued in stuck:
            queued.last_no_answer = error
            queued.is_waited &= not queued.outlasts_outage
        for queued in stuck:
            if queued.is_waited and not queued.has_ended:
                self.fail(queued, error)


@contextmanager
def _logging_faults(queued: QueuedChange) -> Iterator[None]:
    """A fault in showing one outcome must not end all delivery, and the mount with it."""
    try:
        yield
    except Exception:
        log.exception("showing the outcome for %s failed", os.fsdecode(queued.change.path))


def _pauses() -> Iterator[float]:
    return backoff(0.1, 2.0)


def _has_its_bytes(queued: QueuedChange) -> bool:
    """Checksums are compared when the journal is opened, since no power cut can have come after that."""
    return not queued.row.is_damaged and is_spool_long_enough(queued.row.spool, queued.change.extents)


def _is_relied_on(queued: QueuedChange) -> bool:
    """Whether later changes were made in the belief that this one would happen, and need it."""
    return queued.is_journalled and queued.change.op is not Op.SETATTR and not queued.change.is_optional


def _explain(error: OSError) -> str:
    if error.errno == errno.ESTALE:
        return "the sandbox has changed the file since"
    if error.errno == errno.ENODATA:
        return BYTES_DAMAGED
    return error.strerror or str(error)
