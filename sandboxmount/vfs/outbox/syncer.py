"""The loop that syncs the journal to the local disk, many changes at a time."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import trio

from sandboxmount.vfs.outbox.disk import SyncFailed
from sandboxmount.vfs.outbox.journal import Journal
from sandboxmount.vfs.outbox.queue import Queue

log = logging.getLogger(__name__)

_WINDOW_SECONDS = 1.0  # Most changes are delivered sooner than this, and so are never synced.
_RETRY_SECONDS = 5.0


@dataclass(eq=False)
class _Round:
    """One sync, which all who wait for it share."""

    is_requested: bool = False
    done: trio.Event = field(default_factory=trio.Event)
    error: OSError | None = None


class Syncer:
    """One sync runs at a time. No timer runs while there is nothing to sync."""

    def __init__(self, journal: Journal, queue: Queue) -> None:
        self._journal = journal
        self._queue = queue
        self._unsynced = queue.unsynced
        self._running: _Round | None = None
        self._next = _Round()
        self._error: OSError | None = None  # Of the latest sync, unless an earlier one lost a write.

    async def make_durable(self) -> None:
        awaited = self._running
        if not self._unsynced.is_clean:
            awaited = self._next
            awaited.is_requested = True
            self._unsynced.wakeup.notify()
        if awaited:
            await awaited.done.wait()
        if error := awaited.error if awaited else self._error:
            raise OSError(error.errno, error.strerror)

    async def run(self) -> NoReturn:
        while True:
            await self._wait_until_due()
            self._running, self._next = self._next, _Round()
            with self._answering([self._running]), self._queue.syncing() as spools:
                await self._journal.disk.run_in_background(partial(self._journal.sync, spools))

    def close(self) -> None:
        """This blocks. Even an empty journal is synced, since the receipts of what it held are about to be removed."""
        unanswered, self._next = [each for each in (self._running, self._next) if each], _Round()
        with self._answering(unanswered):
            if not self._unsynced.is_clean:
                self._queue.sync_now()

    async def _wait_until_due(self) -> None:
        not_before = trio.current_time() + _RETRY_SECONDS if self._error else -math.inf
        while not self._next.is_requested:
            due = max(self._unsynced.oldest + _WINDOW_SECONDS, not_before)
            if due <= trio.current_time():
                return
            with trio.move_on_at(due):
                await self._unsynced.wakeup.wait()

    @contextmanager
    def _answering(self, rounds: list[_Round]) -> Iterator[None]:
        """Tell those who wait for these rounds how the block's sync ended."""
        error = None
        try:
            yield
        except OSError as caught:
            error = caught
            if not self._error:
                log.warning("the journal cannot be synced, so a power cut may lose unsent changes: %s", error.strerror)
        if not isinstance(self._error, SyncFailed):
            self._error = error
        self._running = None
        for each in rounds:
            each.error = self._error
            each.done.set()
