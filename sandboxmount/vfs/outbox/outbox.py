"""The interface of the outbox."""

import errno
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

import trio

from sandboxmount.remote import Change, NoAnswer, Remote, new_change_id, os_error, paths
from sandboxmount.vfs.outbox.failures import FailureLog, KeptCopy
from sandboxmount.vfs.outbox.journal import Journal
from sandboxmount.vfs.outbox.queue import Queue
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange
from sandboxmount.vfs.outbox.sender import Listener, Sender
from sandboxmount.vfs.outbox.spool import Spool
from sandboxmount.vfs.outbox.syncer import Syncer
from sandboxmount.vfs.outbox.waiting import WaitingRuns

T = TypeVar("T")
log = logging.getLogger(__name__)

_MOST_CHANGES = 10_000
_MOST_BYTES = 1 << 30
_FULL = "the queue of unsent changes is full: remove files that you wrote, or wait for the sandbox to answer"


class OutboxSummary(NamedTuple):
    queued_changes: int
    queued_bytes: int
    parked: int
    copies: tuple[KeptCopy, ...]
    last_unreported_failure: int  # This rises with each failure that no caller was waiting to hear of.
    would_gain_from_write_back: bool
    is_full: bool


class Outbox:
    """The only way that anything changes in the sandbox.

    A change that nobody waits for, and any that carries bytes, is in the journal before `submit` returns. It stays
    there until the sandbox acknowledges it or the user discards it, and is synced to the disk if that takes a second.
    """

    def __init__(self, remote: Remote, journal: Journal | None, *, most_bytes: int, suggests_write_back: bool) -> None:
        self._waiting_runs = WaitingRuns() if suggests_write_back else None
        self._remote = remote
        self._has_warned = False
        self._most_bytes = min(most_bytes, _MOST_BYTES)
        self._queue = Queue(journal, trio.current_time)
        self._failures = FailureLog()
        self._sender = Sender(remote, self._queue, self._failures)
        self._syncer = Syncer(journal, self._queue) if journal else None

    async def run(self, listener: Listener) -> NoReturn:
        try:
            async with trio.open_nursery() as nursery:
                if self._syncer:
                    nursery.start_soon(self._syncer.run)
                await self._sender.run(listener)
        finally:
            if self._syncer:
                self._syncer.close()
        raise AssertionError

    async def make_durable(self) -> None:
        """Return once all that has been queued so far would survive a power cut. Raises OSError if the disk fails."""
        if self._syncer:
            await self._syncer.make_durable()

    async def durable_if_offline(self, delivery: Awaitable[T]) -> T | None:
        """With `--offline`, the local disk will do for an fsync during an outage."""
        connection = self._remote.connection
        try:
            return await delivery
        except NoAnswer as error:
            if not (connection.works_offline and (error.errno == errno.EHOSTDOWN or connection.is_offline)):
                raise
        await self.make_durable()
        return None

    def summary(self) -> OutboxSummary:
        queue, failures = self._queue, self._failures
        counts = len(queue.queued), queue.queued_bytes, queue.parked_count
        would_gain = self._waiting_runs is not None and self._waiting_runs.has_been_long
        is_full = self._is_full() and self._is_out_of_room()
        return OutboxSummary(*counts, tuple(failures.copies), failures.last_unreported, would_gain, is_full)

    def forget_copy(self, path: bytes) -> None:
        self._failures.remove_copy(path)

    def queued_below(self, top: bytes) -> list[QueuedChange]:
        queue = self._queue.queued.values()
        return [queued for queued in queue if any(paths.within(path, top) for path in queued.change.paths)]

    def has_queued(self, is_wanted: Callable[[Change], bool]) -> bool:
        return any(is_wanted(queued.change) for queued in self._queue.queued.values())

    def check_invariants(self, draft_spools: Collection[Path]) -> None:
        self._queue.check_invariants(draft_spools)

    # A write's bytes, before it is submitted.

    def new_spool(self) -> Spool:
        return Spool.create(self._queue.new_spool_path())

    def device(self) -> int:
        """Of the disk that holds spools."""
        return self._queue.new_spool_path().parent.stat().st_dev

    def upload_ahead(self, spool: Spool, length: int) -> None:
        """Its first `length` bytes are likely to stay as they are. If they do not, call `cancel_upload`."""
        if spool.path:
            self._remote.send_ahead(spool.path, length)

    def cancel_upload(self, spool: Spool) -> None:
        if spool.path:
            self._remote.abandon(spool.path)

    def new_staged_path(self) -> bytes | None:
        """For a file of our own in the sandbox. The end of the mount removes it, with all that is staged."""
        staging = self._remote.profile.staging
        return staging and paths.join(staging, f"{new_change_id()}.copy".encode())

    # Queueing.

    def submit(
        self, change: Change, file: int, replaced_file: int, spool: Spool | None, *, is_waited: bool
    ) -> QueuedChange:
        """The files are ids, or 0: changes that share one keep their order. Raises OSError, having done nothing."""
        queued = self._queue.add(change, file, replaced_file, spool, is_waited)
        queued.submitted_at = trio.current_time()
        if is_waited:
            self._sender.send_now()
        else:
            self._sender.send_soon()
        return queued

    def replace(self, queued: QueuedChange, change: Change, spool: Spool | None) -> None:
        """Put another change to the same file in the place of one. Raises OSError, having done nothing."""
        assert queued.is_replaceable
        self._sender.drop_staged_bytes(queued)
        self._queue.replace(queued, change, spool)
        self._sender.send_soon()

    def cancel(self, changes: Iterable[QueuedChange], park_with: OSError | None = None) -> None:
        """No other change may depend on these. With an error, they are kept for the user."""
        for queued in changes:
            assert queued.is_replaceable
            if park_with:
                self._sender.fail(queued, park_with)
            else:
                self._sender.drop_staged_bytes(queued)
                self._queue.drop(queued)
        self._sender.progress.notify()
        self._sender.commit()

    def withdraw(self, queued: QueuedChange) -> None:
        """Its caller has stopped waiting. The user's bytes still go, and anything else only if it has left."""
        if queued.is_journalled:
            queued.is_waited = False
        elif queued.state is ChangeState.QUEUED:
            self._sender.fail(queued, os_error(errno.EINTR))
            self._sender.progress.notify()
            self._sender.send_soon()

    def note_undone(self, changes: Iterable[QueuedChange]) -> None:
        for queued in changes:
            queued.is_undone = True

    # Parked changes. `commit` writes a run of these edits to the journal.

    def retryable(self, numbers: Iterable[int]) -> list[int]:
        return self._queue.retryable(numbers)

    def retry(
        self, number: int, *, is_waited: bool = False, path: bytes | None = None, is_by_user: bool = True
    ) -> QueuedChange:
        self._sender.send_now()
        return self._queue.retry(number, is_waited=is_waited, path=path, is_by_user=is_by_user)

    def discard(self, number: int) -> bool:
        """False if no parked change has the number."""
        return self._queue.discard(number)

    def commit(self) -> None:
        self._sender.commit()

    # Waiting.

    async def wait(self, changes: Collection[QueuedChange]) -> None:
        """Until each has ended, well or badly. Raises NoAnswer if one gets no answer and stays queued."""
        with self._remote.connection.unless_offline():
            await self._wait(changes)

    async def wait_for_success(self, changes: Collection[QueuedChange]) -> None:
        """As `wait`, and then raise the first error among them."""
        since = trio.current_time()
        # A caller who will be told of failure cannot leave while its change is on the way.
        await (self._wait if any(queued.is_waited for queued in changes) else self.wait)(changes)
        for queued in changes:
            if isinstance(queued.error, NoAnswer):
                # It may have been sent before this caller claimed it, and must not happen after the caller hears.
                await trio.sleep_until(queued.live_until)
            if queued.error:
                raise queued.error
        if self._waiting_runs and changes:
            self._waiting_runs.note_wait(since, sum(queued.length for queued in changes))

    async def wait_for_room(self, *, frees_room: bool) -> None:
        """If the changes that take up the room are stuck, this raises ENOSPC, unless the caller `frees_room`."""
        if frees_room and self._remote.connection.is_offline:
            return
        try:
            await self._wait_for_deliveries()
        except NoAnswer as error:
            if not frees_room and self._is_out_of_room():
                log.log(logging.DEBUG if self._has_warned else logging.WARNING, "%s", _FULL)
                self._has_warned = True
                raise OSError(errno.ENOSPC, _FULL) from error
        self._has_warned = False

    async def _wait_for_deliveries(self) -> None:
        sender = self._sender
        while self._is_full():
            before = sender.last_no_answer
            sender.send_now()
            with self._remote.connection.unless_offline():
                await sender.progress.until(lambda: sender.last_no_answer is not before or not self._is_full())  # noqa: B023
            stuck = [queued for queued in self._queue.queued.values() if queued.last_no_answer]
            if sender.last_no_answer and self._is_too_much(stuck):
                raise sender.last_no_answer

    async def _wait(self, changes: Collection[QueuedChange]) -> None:
        waiting = [(queued, queued.last_no_answer) for queued in changes if not queued.has_ended]
        if waiting:
            self._sender.send_now()
        for queued, before in waiting:
            await self._sender.progress.until(lambda: queued.has_ended or queued.last_no_answer is not before)  # noqa: B023
            if not queued.has_ended and queued.last_no_answer:
                raise queued.last_no_answer

    def _is_full(self) -> bool:
        queue = self._queue.queued.values()
        may_be = self._queue.queued_bytes > self._most_bytes or len(queue) > _MOST_CHANGES
        return may_be and self._is_too_much(queue)

    def _is_out_of_room(self) -> bool:
        """Changes to removed files do not count, since there may be no way to cancel them."""
        return self._is_too_much([queued for queued in self._queue.queued.values() if not queued.is_undone])

    def _is_too_much(self, changes: Collection[QueuedChange]) -> bool:
        """The largest is left out, so that one huge file stops nothing. So are those that hold up their caller."""
        lengths = [queued.length for queued in changes if not queued.is_waited]
        return len(lengths) > _MOST_CHANGES or sum(lengths) - max(lengths, default=0) > self._most_bytes
