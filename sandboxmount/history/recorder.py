"""A mount's access to its store. Jobs run in order and off the event loop, and a run of them shares one sync."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

import trio

from sandboxmount.history import HistoryError
from sandboxmount.history.limits import Limits, prune, prune_unused
from sandboxmount.history.store import LOG, Store
from sandboxmount.remote import Signal

T = TypeVar("T")
log = logging.getLogger(__name__)

_MOST_WAITING = 128 << 20
_REST_SECONDS = 0.25
_PRUNE_SECONDS = 3600.0
_PRUNES_PER_LIMIT = 64


class Recorder:
    def __init__(self, store: Store, limits: Limits) -> None:
        self.limits = limits
        self.directory = store.directory
        self.tops: set[bytes] = set()  # The tracked directories, as of the last job.
        self.problem: str | None = None  # Why the last jobs were lost.
        self._store = store
        self._jobs = deque[Callable[[Store], object]]()
        self._waiting_bytes = 0
        self._turn = threading.Lock()
        self._submitted = Signal()
        self._pruned_at = -math.inf

    def submit(self, job: Callable[[Store], object], size: int = 0) -> None:
        """`size` is the memory that the job holds. If the disk falls too far behind, the whole mount waits for it."""
        self._jobs.append(job)
        self._waiting_bytes += size
        self._submitted.notify()
        if self._waiting_bytes > _MOST_WAITING:
            self.flush_now()

    async def call(self, job: Callable[[Store], T]) -> T:
        """Raises HistoryError."""
        results: list[T] = []
        self.submit(lambda store: results.append(job(store)))
        await self.flush()
        if self.problem or not results:
            raise HistoryError(self.problem or "the history could not be written")
        return results[0]

    async def flush(self) -> None:
        if self._jobs or self._turn.locked():
            await trio.to_thread.run_sync(self.flush_now)

    def flush_now(self) -> None:
        with self._turn:
            self._waiting_bytes = 0
            if jobs := [self._jobs.popleft() for _ in range(len(self._jobs))]:
                self._run(jobs)

    async def start(self) -> None:
        if (self.directory / LOG).exists():
            with suppress(HistoryError):
                await self.call(lambda _: None)

    async def run(self) -> NoReturn:
        try:
            await trio.to_thread.run_sync(prune_unused, self.directory.parent)
            while True:
                with trio.move_on_after(_PRUNE_SECONDS) as waiting:
                    await self._submitted.until(lambda: self._jobs)
                await (self.start() if waiting.cancelled_caught else self.flush())
                await trio.sleep(_REST_SECONDS)
        finally:
            self.flush_now()

    def _run(self, jobs: list[Callable[[Store], object]]) -> None:
        store = self._store
        try:
            with store.writing() as timeline:
                for job in jobs:
                    job(store)
                self.tops = timeline.to_track()
            is_due = time.monotonic() > self._pruned_at + _PRUNE_SECONDS
            if is_due or store.bytes_added > self.limits.size // _PRUNES_PER_LIMIT:
                store.bytes_added, self._pruned_at = 0, time.monotonic()
                prune(store, self.limits)
        except (OSError, HistoryError) as error:
            problem = f"cannot write the history in {self.directory}: {getattr(error, 'strerror', error)}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
        else:
            self.problem = None
